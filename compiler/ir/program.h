// The loop-level IR, between a graph and LLVM. Scalars and small tensors are values in SSA form. Larger tensors,
// lists and all that has no static shape live in storages, which statements read and write.
#ifndef LOOPGRAD_COMPILER_IR_PROGRAM_H_
#define LOOPGRAD_COMPILER_IR_PROGRAM_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "loopgrad/compiler/ir/formula.h"
#include "loopgrad/compiler/support/small_systems.h"
#include "loopgrad/graph/library_call.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/value.h"
#include "loopgrad/transforms/run_time_sizes.h"

namespace loopgrad::internal::native {

// In bytes.
inline constexpr int kCacheLine = 64;

// What the program is made for.
struct Target {
  int vector_bytes = 16;
  int vector_registers = 16;
  // Whether vector instructions take masks in registers of their own.
  bool has_masks = false;
  bool has_fused_multiply_add = false;
  // The letter of its vector functions' names in the C library; zero if there are none.
  char vector_abi = 0;
  // Of one core's first-level data cache. The default stands for any CPU but the host: few 64-bit ones have less.
  int64_t cache_bytes = int64_t{32} * 1024;
  int threads = 1;
  // Whether the code runs in another process, and so can use neither the host nor any address in this one.
  bool is_standalone = false;
  // Of such code. Any other runs in the mode that the host has set.
  bool keeps_subnormals = false;
  // The number of its run-time sizes.
  int size_count = 0;

  int lanes(DType dtype) const { return vector_bytes / static_cast<int>(std::max<size_t>(SizeOf(dtype), 4)); }
};

// Makes a scalar or a vector.
struct Instruction {
  Operation operation;
  int lanes = 1;
  absl::InlinedVector<ValueId, 3> operands;
  Address address;  // Of a load or a prefetch, or the formula of a size.

  bool has_storage() const { return operation.code == Opcode::kLoad || operation.code == Opcode::kPrefetch; }

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

struct Storage {
  enum class Kind : uint8_t {
    kBuffer,    // A part of the frame.
    kArgument,  // The caller's, only read.
    kResult,    // The caller's.
    kConstant,
    kList,  // Items of one static shape, side by side in memory that grows. Its length is a value.
    kBox,   // Any Value, held by the host.
    kTape,  // Of a gang: records of `size` int64 words, in memory that grows.
  };

  Kind kind;
  DType dtype = kNoDType;
  Dim size = 0;    // Its elements; of a list, those of one item.
  Value constant;  // Of a kConstant, or of a box that never changes.
  // Set by layout: the offset in the frame of a buffer that is not growing, or the slot of any other but a kConstant.
  int64_t place = kNone;
  // The elements of its size that only lie between rows, and may hold anything.
  int64_t padding = 0;

  // Whether each lane of a gang has its own.
  bool is_private() const { return kind == Kind::kBuffer || kind == Kind::kList || kind == Kind::kTape; }
  // Whether it is a buffer that has a slot, as its size is known only at run time.
  bool is_growing() const { return kind == Kind::kBuffer && !size.known(); }
  Dim bytes() const { return size * static_cast<int64_t>(SizeOf(dtype)); }
};

// A place where the program may fail.
struct Site {
  std::string context;
  std::string message;  // $0, $1 and $2 stand for the details.
  // If set, it words the failure instead, from details that have the bits of doubles for floats.
  std::function<absl::Status(const int64_t* details)> explain;
};

struct Program;
struct Statement;
using Block = std::vector<Statement>;

// In any statement, `defines` says that what the storage held before is no longer needed.

struct Compute {
  ValueId value;
};

// One that defines a buffer of the next power of two above its lanes may write anything to the rest of that.
struct Store {
  Address address;
  ValueId value;
  bool defines = false;
};

// Ends the run unless `condition` holds.
struct Check {
  ValueId condition;
  int site;
  absl::InlinedVector<ValueId, 2> details;  // int64 or float64.
};

// The error of a sum grows with the number of terms that are added one after another. In float32 there are at most
// this many, and then the sum goes on in float64.
inline constexpr int64_t kMaxFloat32Chain = 128;

// A fused loop nest. For each element it evaluates all terms, and then writes all outputs.
struct Kernel {
  struct Output {
    int term;
    View view;
    bool defines = false;
    // If set, the term is combined with what is there. Along strides of zero that makes a reduction.
    std::optional<Opcode> combine;
    int scatter = kNone;  // An int64 term that is added to the offset.
    Dim part_stride = 0;  // Between the places of two parts' results.
    bool widens = false;  // Whether a float32 term is added to float64 memory.
  };

  Dims shape;
  Formula terms;
  std::vector<Output> outputs;
  // The axis that parts and tiles cut.
  int split_axis = 0;
  // Parts may run at once.
  int parts = 1;
  // Whether its code is a function, which it shares with all that differ only in their addresses and scalars.
  bool is_called = false;

  DType dtype_of(const Output& output) const { return terms[output.term].operation.dtype; }
  DType stored_dtype_of(const Output& output) const { return output.widens ? kFloat64 : dtype_of(output); }
  Dim split_length() const { return shape[split_axis]; }
  bool splits_rows() const { return split_axis + 1 == std::ssize(shape); }
  // The terms that it evaluates in all, for typical sizes.
  double evaluations() const { return static_cast<double>(ElementCount(shape).typical() * std::ssize(terms)); }
};

// Kernels that go along their split axes together, so that what one hands to the next stays in the cache: each does a
// tile of so many indices before any goes further.
struct Tiles {
  // A buffer that holds only the current tile, once for each thread.
  struct Window {
    StorageId buffer;
    Dim stride;  // Along the split axes.
    Dim size;    // Of one thread's share.
  };

  std::vector<Kernel> kernels;
  int64_t tile;  // A power of two.
  std::vector<Window> windows;
  // In the place of the kernels' own.
  int parts = 1;

  Dim length() const { return kernels[0].split_length(); }
  int64_t most_parts() const { return std::max<int64_t>(length().typical() / tile, 1); }
};

// out = a b + addend, for each element of a batch. Views have the batch's axes first.
struct Product {
  DType dtype;
  Dims batch;
  Dim rows;
  Dim depth;
  Dim columns;
  View a;
  View b;
  std::optional<View> addend;
  View out;
  bool defines = false;
  // Whether float32 products are added to a float64 `out`.
  bool widens = false;
  // The tile that stays in registers. The columns of `b` come in panels as wide as it, `panel_stride` apart.
  int tile_rows;
  int tile_columns;
  Dim panel_stride;
  // A divisor of `depth`, if that is a number. Unless the two are equal, `addend` is `out`.
  int64_t depth_block;
  // Whether each panel is first copied to `packed`, where the parts' copies lie `packed_stride` apart.
  bool packs = false;
  Address packed;
  int64_t packed_stride = 0;
  // As for a Kernel.
  int parts = 1;
  bool is_called = false;

  // The rows of a copied panel are whole vectors.
  int packed_pitch(int lanes) const { return (tile_columns + lanes - 1) / lanes * lanes; }
};

// Factors or solves in place, with the support library. The matrices and right-hand sides are contiguous.
struct Factor {
  SmallSystems::Method method;
  Dim count;
  int64_t order;
  int64_t columns;
  DType dtype;
  Address matrices;
  Address sides;
  int site;
};

// Makes a LibraryCall.
struct Extern {
  // Contiguous elements. In a gang, the whole of a buffer.
  struct Buffer {
    Address start;
    DType dtype;
    Dim size;
  };

  LibraryCall call;
  std::vector<Buffer> buffers;
  // The first so many are only read. The others are only written, and all of each.
  int input_count;
  int site;
};

// Of a whole storage to another of its kind, or of `length` items from a list or a box to a list. Coalescing removes
// most.
struct Copy {
  Address from;
  Address to;
  ValueId length = kNone;
  int site = kNone;
};

// Makes room for `length` items in a list.
struct Reserve {
  Address list;
  ValueId length;
  int site;
  // If set, the list is new, and pushes may not pass this length unless it is negative.
  ValueId bound = kNone;
  bool is_push = false;
  // If set, the items from this one on become zeros.
  ValueId zeros_from = kNone;
};

// Adds a record to a tape, for all the lanes at once. `record` is its int64 offset in words, which is above zero.
struct Append {
  Address tape;
  ValueId record;
  int site;
};

// Gives the offset of a record that has, in each active lane, what the one at that lane's int32 `position` does. That
// is the record itself if they agree, as they do when a backward pass retraces a forward one.
struct Seek {
  Address tape;
  ValueId position;
  ValueId record;
  // The fields of 8 bytes, which come before those of 4.
  int64_t wide_fields;
};

// Runs the `count` trips of an independent loop in stretches of `length`, which go to the cores as they fall free.
struct Parallel {
  // Its first argument has the first trip of a stretch, the one after the last, and the stretch's number. The others
  // are `inputs`, and its results are `outputs`. Its sites and loop names are those of the outermost program.
  std::shared_ptr<Program> worker;
  ValueId count;
  ValueId length;
  std::vector<Address> inputs;
  struct Output {
    Address address;
    bool defines;
  };
  std::vector<Output> outputs;
  int name;
  int site;
};

// Gives a stateful random op numbers that no other run of it gets.
struct Draw {
  // With seeds, it is the first of so many `blocks` in the op's stream. Else it is a key for a stream of its own.
  ValueId result;
  std::optional<int64_t> blocks;
  // Of the stream. Code that stands alone has no storage for it, and keeps it by itself.
  Address position;
};

// Of a variable that machine code has borrowed.
enum class LoanUse : uint8_t { kReads, kAdds, kWrites };
enum class LoanState : uint8_t { kHasNoValue, kIsUnchanged, kIsChanged };

// Work for the host, on boxes and on contiguous tensors.
struct HostCall {
  enum class Kind : uint8_t {
    kKernel,  // Runs `node` with the interpreter's kernel.
    kBox,     // Puts its input in a box.
    kRows,    // Gives the int64 first size of the tensor in a box.
    kBranch,  // Gives the int32 index of the branch that `node` takes; for a While, 0 to go on.
    kBorrow,  // Gives a copy of the value of a variable for the code to work on, and its int32 LoanState.
    kReturn,  // Gives back all that was borrowed, which is among its inputs.
    kStream,  // Gives the int64 position of the random `node` in its stream.
  };

  struct Input {
    Address address;
    // Unless it is a whole box. A first size of -1 stands for `rows`.
    std::optional<Dims> shape;
    bool is_last_use = false;
  };

  Kind kind;
  const Node* node = nullptr;
  std::vector<Input> inputs;
  std::vector<Address> outputs;
  ValueId rows = kNone;
  int site = kNone;
  // Of a kBorrow: the most that the code does with the variable.
  LoanUse use = LoanUse::kReads;
};

struct Loop {
  std::vector<ValueId> initial;
  std::vector<ValueId> variables;
  Block condition;
  ValueId keep_going;
  Block body;
  std::vector<ValueId> next;
  std::vector<ValueId> results;
  // In the program's `loop_names`, if it stands for a While.
  int name = kNone;
  // In a gang, if set: the int64 number of trips, in the place of the condition. The lanes then end together rather
  // than start together, and so undo the trips of a forward loop together.
  ValueId trips = kNone;
};

// Takes the branch at the int32 `selector`, or else the last. A bool takes the first if it holds.
struct Switch {
  struct Branch {
    Block block;
    std::vector<ValueId> results;
  };

  ValueId selector;
  std::vector<Branch> branches;
  std::vector<ValueId> results;
  // Whether the last branch is rare.
  bool last_is_cold = false;
};

// Statements that are compiled as a function of their own. No value but a constant crosses into or out of them.
struct Routine {
  Block body;
};

struct Statement {
  std::variant<Compute, Store, Check, Kernel, Tiles, Product, Factor, Extern, Copy, Reserve, Append, Seek, Draw,
               Parallel, HostCall, Loop, Switch, Routine>
      held;

  template <typename T>
  T* As() {
    return std::get_if<T>(&held);
  }
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&held);
  }
};

// How a value differs between the active lanes of a gang.
enum class Variation : uint8_t {
  kUniform,
  kConsecutive,  // An integer that is one more in each lane than in the lane before.
  kVarying,
};

struct Program {
  Target target;
  // With more than one it is a gang: each lane runs the program for itself, with buffers, lists and tapes of its own.
  // Their elements lie side by side, lane by lane.
  int lanes = 1;
  // The float that most of a gang's work is on.
  DType lane_dtype = kNoDType;
  std::vector<Instruction> values;
  std::vector<Storage> storages;
  std::vector<Site> sites;
  std::vector<std::string> loop_names;
  Block body;
  // Each is a kArgument or a kResult if its type is fixed, else a box. Code that stands alone has its variables as
  // further results.
  std::vector<StorageId> arguments;
  std::vector<StorageId> results;
  // Of the outermost program.
  std::vector<SizeSource> sizes;
  // Of each value of a gang, once it is planned.
  std::vector<Variation> variations;
  std::vector<int> use_counts;
  // Set by layout.
  int slot_count = 0;
  int64_t frame_bytes = 0;
  // One for each slot of growing buffers.
  std::vector<StorageId> growing;

  StorageId AddStorage(Storage storage) {
    storages.push_back(std::move(storage));
    return static_cast<StorageId>(storages.size()) - 1;
  }

  ValueId AddValue(Instruction instruction) {
    values.push_back(std::move(instruction));
    return static_cast<ValueId>(values.size()) - 1;
  }

  // For people and tests.
  std::string ToString() const;
};

// Joins lambdas into one visitor of a variant.
template <typename... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};
template <typename... Lambdas>
Overloaded(Lambdas...) -> Overloaded<Lambdas...>;

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_IR_PROGRAM_H_
