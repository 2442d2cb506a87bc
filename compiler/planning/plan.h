// The passes over the loop-level IR, which decide where tensors live and which loops compute them.
#ifndef LOOPGRAD_COMPILER_PLANNING_PLAN_H_
#define LOOPGRAD_COMPILER_PLANNING_PLAN_H_

#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

// All of the following, in their order. The workers of Parallel statements are planned already.
void Plan(Program& program);

// Removes the instructions, loop variables and results that nothing needs, and writes to buffers that nothing reads.
void RemoveDeadCode(Program& program);

// Keeps tensors of many short rows, such as points, column by column wherever that makes their kernels cheaper.
void StoreByColumns(Program& program);

// Makes one storage of the two sides of a Copy wherever their contents are never both needed. This is what updates
// loop state, lists and scattered tensors in place. The copies of buffers that remain become kernels.
void Coalesce(Program& program);

// Lets the readers of a plain copy read its source, if that stays unchanged until they are done.
void ForwardCopies(Program& program);

// Lets a product write where its result would only be copied to, such as into a list.
void RetargetProducts(Program& program);

// Writes out a last axis of a few elements if vectors run along another. The kernel can then be joined with those that
// have no such axis, as a difference of points can with its length.
void UnrollShortAxes(Program& program);

// Estimates of where a joint loop would run out of registers, and of streams that the prefetcher can follow.
struct FusionLimits {
  size_t terms = 160;
  size_t outputs = 16;
};

// Joins kernels of one shape that touch the same memory.
void FuseKernels(Program& program, FusionLimits limits = {});

// Writes out the reduction of a few elements that are gathered for each row, as its neighbours in a graph are. Returns
// whether there was one, which may then be joined with more kernels.
bool UnrollNeighbours(Program& program);

// Chooses the axis that each kernel's vectors run along, and copies what it reads again and again into that order.
void OrientKernels(Program& program);

// Writes out a first axis of up to a dozen components, such as species or directions, if a kernel sums over it or
// repeats a row along it. Returns whether there was one, which may then be joined with the kernels on single rows.
bool UnrollComponents(Program& program);

// Few terms of one component are live beside those of another, so such kernels may grow longer.
inline constexpr FusionLimits kLimitsForComponents = {.terms = 600, .outputs = 48};

// Moves cheap terms between kernels that could not be joined, or repeats them, so that fewer tensors pass through
// memory.
void RebalanceKernels(Program& program);

// Lets a cheap reduction or scattered sum of short rows go along several at once, one from each band of the matrix.
void SplitIntoBands(Program& program);

// Pads the rows of the buffers and lists that loops work on to whole vectors. The passes above do not expect padding.
void AlignRows(Program& program);

// Merges the axes of each kernel where it can, and moves float32 sums over many rows to float64.
void ShapeLoops(Program& program);

// Moves loads and shuffles down to their first uses, where they take no register and may become memory operands.
void SinkLoads(Program& program);

// Marks the boxes that the host may move from.
void MarkLastUses(Program& program);

// Lets large kernels that hand rows on to each other go through them together. The passes above do not expect tiles.
void TileKernels(Program& program);

// Cuts large kernels, tiles and products into parts for the cores.
void SplitLoops(Program& program);

// Lets a loop's old and new state change places where the one would be copied over the other. Their buffers become one,
// which the passes above would take for a dependence.
void AlternateBuffers(Program& program);

// Lets each trip of a backward loop ask for the items of tapes that the next will read.
void PrefetchTapes(Program& program);

// Cuts a long program into routines and shared loop nests, so that no function needs much stack or time to compile.
// The passes above do not expect routines.
void Outline(Program& program);

// For a gang instead: finds the values that are the same in all its lanes, and so stay scalars.
void FindVariations(Program& program);

// Gives each storage its place in the frame. Buffers that are not needed at the same time share theirs.
void LayOutFrame(Program& program);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_PLANNING_PLAN_H_
