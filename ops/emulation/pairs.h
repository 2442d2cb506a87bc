// A complex number is laid out as a pair of floats, so a library routine can work on either.

#ifndef LOOPGRAD_OPS_EMULATION_PAIRS_H_
#define LOOPGRAD_OPS_EMULATION_PAIRS_H_

#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// For an op whose routine takes complex numbers: the same op on floats whose last axis has the two parts. Null for any
// other. Only passes make such a node.
const OpDef* OnPairs(const OpDef& op);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_EMULATION_PAIRS_H_
