#include "loopgrad/ops/state/random.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <string_view>

#include "loopgrad/graph/attrs.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/philox.h"
#include "loopgrad/ops/state/random_streams.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/ops/state/variables.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// TensorFlow's numbers for Philox, and for "whichever suits the device", which on a CPU is Philox.
constexpr int64_t kPhiloxAlgorithm = 1;
constexpr int64_t kAutomaticAlgorithm = 3;

// What is drawn. The bounds of kBetween are the op's last two inputs.
enum class Draw : uint8_t { kUniform, kNormal, kTruncatedNormal, kBetween, kAnyInteger };

// Where the bits come from: a seed, a key and a counter, or a stream that each run moves on.
enum class Source : uint8_t { kSeed, kKey, kState };

absl::Status CheckSeed(const Type& seed) {
  if (Merge(seed, Type::Tensor(seed.dtype(), {2}))) return absl::OkStatus();
  return InvalidArgument("its seed must be two integers, but has shape ", seed.shape());
}

absl::Status CheckKey(absl::Span<const Type> inputs) {
  if (!Merge(inputs[1], Type::Tensor(kUInt64, {1})) || inputs[2].rank() > 1 || IsAtMost(inputs[2].element_count(), 1)) {
    return InvalidArgument("needs a key of one number and a counter of two");
  }
  return CheckRank(inputs[3], 0, "its algorithm");
}

absl::Status RandomShape(ShapeContext& c, Draw draw, Source source) {
  if (source == Source::kSeed && !c.attrs().Find(kKeyedAttr)) LG_RETURN_IF_ERROR(CheckSeed(c.input(1)));
  if (source == Source::kKey) LG_RETURN_IF_ERROR(CheckKey(c.inputs()));
  const DType dtype = draw == Draw::kBetween ? c.inputs().back().dtype() : c.attrs().Get<DType>("dtype");
  if (draw == Draw::kBetween) {
    for (const Type& bound : c.inputs().last(2)) LG_RETURN_IF_ERROR(CheckRank(bound, 0, "each bound"));
  } else if (draw == Draw::kAnyInteger ? !IsInteger(dtype) : !IsFloat(dtype)) {
    return Unimplemented("cannot draw numbers of dtype ", dtype);
  }
  return c.Output(TypeFromShape(c, 0, dtype));
}

Philox SeededStream(const Array& seed) { return Philox::FromSeed(seed.IntAt(0), seed.IntAt(1)); }

Philox StreamOf(const Array& key, const Array& counter, int first_of_counter) {
  const auto word = [&](int i) { return static_cast<uint64_t>(counter.IntAt(first_of_counter + i)); };
  return {static_cast<uint64_t>(key.IntAt(0)), {word(0), word(1)}};
}

bool IsPhilox(int64_t algorithm) { return algorithm == kPhiloxAlgorithm || algorithm == kAutomaticAlgorithm; }

absl::StatusOr<Philox> KeyedStream(KernelContext& c) {
  const int64_t algorithm = c.input(3).IntAt(0);
  if (!IsPhilox(algorithm)) return Unimplemented("the algorithm ", algorithm, " is not supported; Philox is");
  return StreamOf(c.input(1), c.input(2), 0);
}

// Nodes that have seeds start over in each session, and each goes on from where it alone left off.
Philox StatefulStream(KernelContext& c) {
  if (!HasSeeds(c.attrs()) || c.environment() == nullptr) {
    static const uint64_t kKey = uint64_t{std::random_device()()} << 32 | std::random_device()();
    static std::atomic<uint64_t> draws = 0;
    return {kKey, {0, draws.fetch_add(1, std::memory_order_relaxed)}};
  }
  Array next = StreamPosition(*c.environment(), c.attrs());
  const uint64_t position = std::atomic_ref(*next.data<int64_t>()).fetch_add(c.output().size() * kBlocksPerNumber);
  return {static_cast<uint64_t>(c.attrs().Int("seed")), {position, static_cast<uint64_t>(c.attrs().Int("seed2"))}};
}

absl::StatusOr<Philox> Stream(KernelContext& c, Source source) {
  if (source == Source::kKey) return KeyedStream(c);
  if (c.attrs().Find(kKeyedAttr)) return StreamOf(c.input(1), c.input(1), 1);
  return source == Source::kSeed ? SeededStream(c.input(1)) : StatefulStream(c);
}

absl::Status RandomKernel(KernelContext& c, Draw draw, Source source) {
  LG_ASSIGN_OR_RETURN(Philox stream, Stream(c, source));
  if (draw == Draw::kUniform) stream.FillUniform(c.output());
  if (draw == Draw::kNormal) stream.FillNormal(c.output());
  if (draw == Draw::kTruncatedNormal) stream.FillTruncatedNormal(c.output());
  if (draw == Draw::kAnyInteger) stream.FillIntegers(0, 0, c.output());
  if (draw == Draw::kBetween && c.output().size() > 0) {
    const int64_t low = c.input(c.input_count() - 2).IntAt(0);
    const int64_t high = c.input(c.input_count() - 1).IntAt(0);
    if (low >= high) return InvalidArgument("there is no integer from ", low, " up to but without ", high);
    stream.FillIntegers(low, static_cast<uint64_t>(high) - static_cast<uint64_t>(low), c.output());
  }
  return absl::OkStatus();
}

absl::Status KeyCounterShape(ShapeContext& c) {
  c.outputs() = {Type::Tensor(kUInt64, {1}), Type::Tensor(kUInt64, {2})};
  return CheckSeed(c.input(0));
}

absl::Status KeyCounterKernel(KernelContext& c) {
  const Philox stream = SeededStream(c.input(0));
  *c.output(0).data<uint64_t>() = stream.key();
  std::ranges::copy(stream.counter(), c.output(1).data<uint64_t>());
  return absl::OkStatus();
}

// The seed that one node turned into `key` and `counter`, or Tensor().
Tensor SeedBehind(const Tensor& key, const Tensor& counter) {
  GraphBuilder* graph = GraphOf(key);
  if (graph == nullptr || graph != GraphOf(counter)) return {};
  const NodeId id = PortOf(key).node;
  const Node& node = graph->node(id);
  const bool direct = Is(node, "StatelessRandomGetKeyCounter") && node.control_inputs.empty() &&
                      PortOf(key) == Port{id, 0} && PortOf(counter) == Port{id, 1};
  return direct ? TensorAt(*graph, node.inputs[0]) : Tensor();
}

bool IsPhilox(const Tensor& algorithm) {
  const std::optional<Sizes> known = TypeOf(algorithm).known_values();
  return known && known->size() == 1 && IsPhilox(known->front());
}

// The op that takes a seed, in the place of the V2 that is `op` on `inputs`.
Tensor Seeded(std::string_view op, absl::Span<const Tensor> inputs, const Tensor& seed, Attrs attrs) {
  const Tensors seeded = Joined({inputs[0], seed}, Tensors(inputs.begin() + 4, inputs.end()));
  return Op(op.substr(0, op.size() - 2), AsOperands(seeded), std::move(attrs));
}

// The op that takes the seed itself draws the same numbers.
Tensors ExpandToSeeded(const ExpandContext& c, std::string_view op) {
  const Tensor seed = SeedBehind(c.input(1), c.input(2));
  return {seed.defined() && IsPhilox(c.input(3)) ? Seeded(op, c.inputs(), seed, c.attrs())
                                                 : Tensor(NotKnownYet("the seed of its key"))};
}

Tensors ExpandReadAndSkip(const ExpandContext& c) {
  if (!TypeOf(c.input(1)).known_values()) return {Tensor(NotKnownYet("its algorithm"))};
  if (!IsPhilox(c.input(1))) return {Tensor(Unimplemented("only the algorithm Philox is supported"))};
  const Variable generator = VariableAccess::Of(c.input(0));
  const Tensor state = Op("ReadVariableOp", {c.input(0)}, {{"dtype", kInt64}});
  const Tensor write = generator.Assign(Skipped(state, c.input(2)));
  return {write.ok() ? Window(state, 0, 3) : write};
}

OpDef RandomOp(std::string name, const std::string& signature, Draw draw, Source source) {
  uint32_t traits = kZeroDerivative;
  if (source == Source::kState) traits |= kReadsState;
  if (source == Source::kKey || draw == Draw::kBetween) traits |= kMayFail;
  return {.name = std::move(name),
          .signature = signature.c_str(),
          .traits = traits,
          .cost = Cost::kHeavy,
          .shape = [=](ShapeContext& c) { return RandomShape(c, draw, source); },
          .kernel = [=](KernelContext& c) { return RandomKernel(c, draw, source); }};
}

// Adds the op that takes a seed, and its V2, which takes a key and a counter.
void AddStateless(OpTable& table, const std::string& name, Draw draw) {
  const std::string rest = draw == Draw::kBetween ? ", minval: dtype, maxval: dtype -> output: dtype; dtype in integer"
                           : draw == Draw::kAnyInteger ? " -> output: dtype; dtype: type"
                                                       : " -> output: dtype; dtype: type = float32";
  table.Add(
      RandomOp(name, Text("shape: T, seed: Tseed", rest, ", T in integer, Tseed in integer"), draw, Source::kSeed));
  const std::string keyed =
      Text("shape: Tshape, key: uint64, counter: uint64, alg: int32", rest, ", Tshape in integer");
  OpDef v2 = RandomOp(name + "V2", keyed, draw, Source::kKey);
  v2.expand = [name](const ExpandContext& c) { return ExpandToSeeded(c, name + "V2"); };
  table.Add(std::move(v2));
}

}  // namespace

Array StreamPosition(Environment& environment, const Attrs& attrs) {
  const auto* stream = attrs.FindAs<std::string>(kRandomStreamAttr);
  const std::string name = Text(" random ", attrs.Int("seed"), " ", attrs.Int("seed2"), " ", stream ? *stream : "");
  const std::shared_ptr<VariableState> state = environment.Variable(name, Type::Scalar(kInt64));
  const std::lock_guard lock(state->mutex);
  if (!state->value) state->value = Array::FromInts(kInt64, {}, {0});
  return *state->value;
}

Tensor WithKeyedSeed(const Node& node, const Tensors& inputs) {
  const bool takes_key = Is(node, {"StatelessRandomUniformV2", "StatelessRandomNormalV2", "StatelessTruncatedNormalV2",
                                   "StatelessRandomUniformIntV2", "StatelessRandomUniformFullIntV2"});
  if (!takes_key || node.typing != Typing::kStatic || !IsPhilox(inputs[3])) return {};
  Attrs attrs = node.attrs;
  attrs.Set(kKeyedAttr, true);
  return Seeded(node.op->name, inputs, Concatenate({inputs[1], Window(inputs[2], 0, 2)}), std::move(attrs));
}

Tensor Skipped(const Tensor& state, const Tensor& count) {
  const Tensor low = Cast(state[0], kUInt64);
  const Tensor next = low + Reshape(count, {}) * kBlocksPerNumber;
  return Concatenate({Stack({Cast(next, kInt64), state[1] + Cast(next < low, kInt64)}), state[Slice(2, kOpen)]});
}

void AddRandomOps(OpTable& table) {
  table.Add({.name = "RngReadAndSkip",
             .signature = "resource: resource, alg: int32, delta: uint64 -> value: int64",
             .traits = kHasEffects | kReadsState | kWritesVariable | kMayFail | kZeroDerivative,
             .expand = ExpandReadAndSkip});
  AddStateless(table, "StatelessRandomUniform", Draw::kUniform);
  AddStateless(table, "StatelessRandomNormal", Draw::kNormal);
  AddStateless(table, "StatelessTruncatedNormal", Draw::kTruncatedNormal);
  AddStateless(table, "StatelessRandomUniformInt", Draw::kBetween);
  AddStateless(table, "StatelessRandomUniformFullInt", Draw::kAnyInteger);
  table.Add({.name = "StatelessRandomGetKeyCounter",
             .signature = "seed: Tseed -> key: uint64, counter: uint64; Tseed in integer",
             .traits = kZeroDerivative,
             .shape = KeyCounterShape,
             .kernel = KeyCounterKernel});
  const std::string seeds = "T in integer, seed: int = 0, seed2: int = 0";
  const std::string floats = "shape: T -> output: dtype; dtype: type, " + seeds;
  table.Add(RandomOp("RandomUniform", floats, Draw::kUniform, Source::kState));
  table.Add(RandomOp("RandomStandardNormal", floats, Draw::kNormal, Source::kState));
  table.Add(RandomOp("TruncatedNormal", floats, Draw::kTruncatedNormal, Source::kState));
  table.Add(RandomOp("RandomUniformInt",
                     "shape: T, minval: Tout, maxval: Tout -> output: Tout; Tout in integer, " + seeds, Draw::kBetween,
                     Source::kState));
}

}  // namespace internal

Tensor RandomUniform(const Operand& seed, const Operand& shape, DType dtype) {
  return internal::Op("StatelessRandomUniform", {shape, seed}, {{"dtype", dtype}});
}

Tensor RandomNormal(const Operand& seed, const Operand& shape, DType dtype) {
  return internal::Op("StatelessRandomNormal", {shape, seed}, {{"dtype", dtype}});
}

Tensor RandomInt(const Operand& seed, const Operand& shape, const Operand& low, const Operand& high) {
  return internal::Op("StatelessRandomUniformInt", {shape, seed, low, high});
}

}  // namespace loopgrad
