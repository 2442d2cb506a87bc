// What an op means: its signature, shape rule, kernel and derivative.

#ifndef LOOPGRAD_GRAPH_OP_DEF_H_
#define LOOPGRAD_GRAPH_OP_DEF_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "loopgrad/graph/library_call.h"
#include "loopgrad/graph/rule_contexts.h"
#include "loopgrad/graph/signature.h"

namespace loopgrad::internal {

// Facts that passes ask of an op, so that they keep no lists of names.
enum Trait : uint32_t {
  // Each element of the one result depends on the same element of each broadcast input.
  kElementwise = 1 << 0,
  // The results are only the elements of the inputs, rearranged, so known integers pass through the kernel.
  // `OpDef::data_inputs` says which inputs; the others are shapes, axes or indices.
  kMovesData = 1 << 1,
  // Linear in its differentiable inputs taken together: its forward derivative is the op on their tangents.
  kLinear = 1 << 2,
  // Linear in each differentiable input by itself.
  kMultilinear = 1 << 3,
  // Its derivative is zero, on purpose.
  kZeroDerivative = 1 << 4,
  // Result i is input i, derivatives included.
  kIdentity = 1 << 5,
  // Some values make it fail though the shapes fit: an index, an integer divisor, a singular matrix.
  kMayFail = 1 << 6,
  // Its results depend on more than its inputs: it reads a variable or draws random numbers.
  kReadsState = 1 << 7,
  // It must run even if nothing uses its results.
  kHasEffects = 1 << 8,
  // It changes the variable that is its first input.
  kWritesVariable = 1 << 9,
  // Its kernel sets its outputs; for any other, they are allocated from the shape rule's types beforehand.
  kSetsOutputs = 1 << 10,
  // Its kernel needs nothing from the shape rule, and checks its own inputs. Implies kSetsOutputs.
  kSelfChecking = 1 << 11,
  // It reads only the shapes (or lengths) of its inputs.
  kReadsShapeOnly = 1 << 12,
  // It takes the emulated dtypes as they are, and so needs no twin for them.
  kTakesEveryDType = 1 << 13,
  // Its effects are seen outside the run, so each such op waits for the one that the program wrote before it.
  kIsOrdered = 1 << 14,
  // Though it has effects, a derivative may run it again for the same results, as every replica then does.
  kIsRepeatable = 1 << 15,
};

// The work per element, which decides what a backward loop computes again rather than stores.
enum class Cost : uint8_t {
  kFree,            // A view, or arithmetic on shapes.
  kCheap,           // A few instructions.
  kTranscendental,  // A polynomial, a root or a division.
  kReduction,       // A few instructions per element of the input.
  kHeavy,           // More than linear in its inputs: products, factorisations, convolutions, sorts.
};

// The ops that the IR itself knows.
enum class Role : uint8_t { kOrdinary, kArgument, kPlaceholder, kConstant, kWhile, kIf, kCase, kCall, kForeign };

// A primitive has `shape` and `kernel`. A composite has `expand`, which gives it shapes, both engines and
// derivatives; it may add its own `shape`, `kernel`, `vjp` or `partial`.
struct OpDef {
  std::string name;
  Signature signature;
  uint32_t traits = 0;
  Cost cost = Cost::kCheap;
  Role role = Role::kOrdinary;
  // For kMovesData: whether input i of `count` holds data. By default the first alone does.
  bool (*data_inputs)(int i, int count) = nullptr;

  // Sets the output types. It also runs on actual values, so a kernel never checks a shape.
  std::function<absl::Status(ShapeContext&)> shape;
  std::function<absl::Status(KernelContext&)> kernel;
  // The op in terms of others, for inputs whose sizes may be unknown. If it must know more (a rank, say) it
  // returns Tensor(NotKnownYet(...)), and is tried again when the shapes are known. It has no control flow.
  std::function<Tensors(const ExpandContext&)> expand;

  // Reverse mode, in ordinary ops, so that one rule serves graphs, tapes and higher orders.
  std::function<void(VjpContext&)> vjp;
  // For an elementwise op, instead of `vjp`: `d` times the partial derivative by input i, or Tensor() for zero.
  std::function<Tensor(const OpValues& op, int i, const Tensor& d)> partial;

  // For an elementwise op that machine code has no instructions for: the address of a C function on scalars of
  // the first input's dtype, such as `double (*)(double, double)`, or null.
  void* (*scalar_function)(DType dtype) = nullptr;
  // For an elementwise op of one or two floats that gives a float and cannot fail: its kernel for operands that are
  // scalars or have the shape of `z`. With one operand, `y` is `x`.
  void (*map_floats)(const Array& x, const Array& y, Array& z) = nullptr;

  // In the place of `kernel`: the function to call for inputs and outputs of fixed types.
  std::function<LibraryCall(absl::Span<const Type> inputs, absl::Span<const Type> outputs, const Attrs& attrs)>
      library_call;

  // The composite that stands in for this op on emulated dtypes, under the same name, and the way back from that.
  const OpDef* twin = nullptr;
  const OpDef* original = nullptr;
  // For an op of one input: whether it needs the twin. By default it does if any dtype is emulated.
  bool (*needs_twin)(DType input, const Attrs& attrs) = nullptr;

  // Whichever of the op and its twin is right for these inputs, which the signature has bound.
  const OpDef& For(absl::Span<const DType> inputs, const Attrs& attrs) const;

  bool has(uint32_t any_of) const { return (traits & any_of) != 0; }
  bool is_control_flow() const { return role >= Role::kWhile && role <= Role::kCall; }
};

// The kernel that makes the `library_call` of an op.
absl::Status MakeLibraryCall(const OpDef& op, KernelContext& c);

// Ops by name.
class OpTable {
 public:
  void Add(OpDef op);
  // Lets files call the op `name` by `alias` too: the two have one signature and one meaning.
  void AddAlias(std::string alias, std::string_view name);

  // Gives each op the twin that `make` returns for it, if any.
  void AddTwins(absl::FunctionRef<std::optional<OpDef>(const OpDef&)> make);

  // Null if there is none.
  const OpDef* Find(std::string_view name) const;
  const std::deque<OpDef>& ops() const { return ops_; }
  // Each alias with its op, in the order added.
  const std::vector<std::pair<std::string, const OpDef*>>& aliases() const { return aliases_; }

 private:
  std::deque<OpDef> ops_;
  std::deque<OpDef> twins_;
  std::vector<std::pair<std::string, const OpDef*>> aliases_;
  absl::flat_hash_map<std::string, const OpDef*> by_name_;
};

// A function's argument. It is in no table, as files list arguments apart from nodes.
const OpDef& ArgumentOp();
// Const: `value` and `dtype`.
const OpDef& ConstOp();
// Integers that are formulas of run-time sizes. Only passes make such a node, and only native code runs it.
const OpDef& SizesOp();
// Its attributes, for the `values` of a tensor of `type`.
Attrs SizesAttrs(const Type& type, absl::Span<const Dim> values);

// A node that is kept but cannot run, as its op or one of its dtypes is unknown here. It keeps its file's
// attributes, and these two.
const OpDef& ForeignOp();
inline constexpr std::string_view kForeignOpAttr = " op";          // The op's name.
inline constexpr std::string_view kForeignReasonAttr = " reason";  // Why it cannot run, as the end of a message.

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_OP_DEF_H_
