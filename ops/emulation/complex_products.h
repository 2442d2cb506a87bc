// Products of many complex numbers, which the twins cannot take part by part.

#ifndef LOOPGRAD_OPS_EMULATION_COMPLEX_PRODUCTS_H_
#define LOOPGRAD_OPS_EMULATION_COMPLEX_PRODUCTS_H_

#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// The twins of Cumprod, of Prod and of UnsortedSegmentProd.
Tensor ComplexCumprod(const ExpandContext& c);
Tensor ComplexProd(const ExpandContext& c);
Tensor ComplexSegmentProd(const ExpandContext& c);

// For each square matrix, numbers along a last axis whose product is its determinant.
Tensor SignedPivots(const Tensor& a);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_EMULATION_COMPLEX_PRODUCTS_H_
