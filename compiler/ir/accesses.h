// What a statement reads, writes and contains. None of these looks inside its blocks unless it says so.
#ifndef LOOPGRAD_COMPILER_IR_ACCESSES_H_
#define LOOPGRAD_COMPILER_IR_ACCESSES_H_

#include "absl/functional/function_ref.h"
#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

struct Access {
  Address& address;
  bool reads = false;
  bool writes = false;
  bool defines = false;
  // Set if each step of the statement touches only its own element of this view, reading before it writes. Two
  // accesses with equal views may then share their memory.
  const View* elementwise = nullptr;
};

void ForEachAccess(Program& program, Statement& statement, absl::FunctionRef<void(const Access&)> visit);

// The statement itself if it is a kernel, or those of its tiles.
absl::Span<Kernel> KernelsOf(Statement& statement);

// The values that it uses, those that its blocks give it included. `visit` may replace them.
void ForEachOperand(Program& program, Statement& statement, absl::FunctionRef<void(ValueId&)> visit);

void ForEachBlock(Statement& statement, absl::FunctionRef<void(Block&)> visit);

// The statement and, in order, all inside it.
void ForEachWithin(Statement& statement, absl::FunctionRef<void(Statement&)> visit);
void ForEachWithin(Block& block, absl::FunctionRef<void(Statement&)> visit);

// Calls `visit` on each statement at any depth. It may add statements right before and after that one.
void ExpandEach(Block& block, absl::FunctionRef<void(Statement&, Block& before, Block& after)> visit);

// For each storage, the number of its accesses in the whole program.
std::vector<int> CountAccesses(Program& program);

// The kernel that overwrites the whole of a buffer or a result.
Kernel CopyKernel(const Program& program, const Address& from, const Address& to);

// Whether a kernel with one output only copies one run of memory to another, by rows or by columns.
bool IsContiguousCopy(const Kernel& kernel);

// Its multiplications, for typical sizes.
double WorkOf(const Product& product);

// Whether any of its outputs goes to places that it computes.
bool Scatters(const Kernel& kernel);

// Whether any of its loads comes from such places.
bool Gathers(const Kernel& kernel);

// Every view of a kernel, in its terms and its outputs.
void ForEachView(Kernel& kernel, absl::FunctionRef<void(View&)> visit);

// Gives the kernel another shape with as many elements, if all its views allow it.
bool Reshape(Kernel& kernel, const Dims& shape);

// Reshapes one of the two like the other, if either can be.
bool GiveOneShape(Kernel& first, Kernel& second);

// Changes the order of its loops.
void MoveAxis(Kernel& kernel, size_t from, size_t to);

// Makes one axis of each two that every view goes through as one.
void MergeAxes(Kernel& kernel);

// Makes the choices that are settled, and removes the terms that no output then needs.
void SimplifyTerms(Kernel& kernel);

// The length of the memory that a reduction's results lie in.
Dim ResultCount(const Kernel& kernel, const Kernel::Output& output);

// Room for the partial results of a reduction, and where they belong. Both views have `shape`.
struct PartialResults {
  Dims shape;
  View partial;
  View result;
  Opcode combine;
};

// The kernel that combines the room into the result, in the result's dtype.
Kernel Combining(const Program& program, const PartialResults& room);

// Adds that right after the reduction, and one before it that fills the room with the identity.
void FillThenCombine(const Program& program, const PartialResults& room, Block& before, Block& after);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_IR_ACCESSES_H_
