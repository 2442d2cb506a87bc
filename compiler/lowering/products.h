// Matrix products.
#ifndef LOOPGRAD_COMPILER_LOWERING_PRODUCTS_H_
#define LOOPGRAD_COMPILER_LOWERING_PRODUCTS_H_

#include "loopgrad/compiler/lowering/dense.h"

namespace loopgrad::internal::native {

// `left` times `right`, whose batch axes broadcast, plus `addend` unless that is null. None is empty.
// `may_fuse` is for a column times a row, whose elements are single products.
Dense Multiply(Builder& b, Dense left, Dense right, Dense addend, bool may_fuse = false);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_PRODUCTS_H_
