// Checks every op of the table on its samples: shapes, engines and derivatives.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "loopgrad/graph/errors.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "tests/ops/samples.h"
#include "tests/support/any_sizes.h"
#include "tests/support/comparisons.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using internal::Array;
using internal::OpDef;
using internal::Signature;
using internal::StandardOps;
using internal::Text;
using internal::Type;

// Their derivatives differ from the slopes of their values on purpose.
bool BlocksGradients(const std::string& op) { return op == "StopGradient" || op == "PreventGradient"; }

// Their derivatives are refused while their axes or diagonals are unknown.
bool NeedsConstantAxes(const std::string& op) {
  return op == "GatherV2" || op == "Prod" || op == "SpaceToBatchND" || op == "BatchToSpaceND" ||
         op.starts_with("MatrixDiag") || op.starts_with("MatrixSetDiag");
}

// Whether it is a function from tensors to tensors. The other ops have tests of their own.
bool IsTensorOp(const OpDef& op) {
  const auto is_tensor = [](const Signature::Argument& argument) {
    return !argument.type_attr.empty() || Type::Any(argument.dtype).is_tensor();
  };
  return op.role == internal::Role::kOrdinary && !op.has(internal::kReadsState | internal::kHasEffects) &&
         !op.signature.outputs().empty() && !op.signature.FindAttribute("f") &&
         std::ranges::all_of(op.signature.inputs(), is_tensor) &&
         std::ranges::all_of(op.signature.outputs(), is_tensor);
}

const std::map<std::string, Samples>& SamplesByOp() {
  static const auto kSamples = [] {
    std::map<std::string, Samples> by_op;
    for (const Sample& sample : AllSamples()) by_op[sample.op].push_back(sample);
    return by_op;
  }();
  return kSamples;
}

Names SampledOps() {
  Names names;
  for (const auto& [op, samples] : SamplesByOp()) names.push_back(op);
  return names;
}

// One way to apply a sample.
class Application {
 public:
  explicit Application(const Sample& sample) : sample_(sample) {
    for (const Array& input : sample.inputs) inputs_.push_back(internal::EagerTensor(input));
  }

  Application& InFloat32() {
    for (Tensor& input : inputs_) input = input.dtype() == kFloat64 ? Cast(input, kFloat32) : input;
    for (const auto& [name, value] : internal::Attrs(sample_.attrs)) {
      if (value == internal::Attr(kFloat64)) sample_.attrs.Set(name, kFloat32);
    }
    return *this;
  }

  // For an elementwise op: a new first axis, of a size that no vector register divides.
  Application& Enlarged() {
    for (Tensor& input : inputs_) {
      std::vector<int64_t> sizes = input.shape().dims();
      sizes.insert(sizes.begin(), kEnlargedRank - sizes.size(), 1);
      sizes[0] = 131;
      input = BroadcastTo(input, sizes);
    }
    return *this;
  }

  // For an elementwise op: each float input along an axis of its own, so that every combination occurs.
  Application& OnSpecialValues() {
    constexpr double kInf = std::numeric_limits<double>::infinity();
    const std::vector<double> values = {0.0,   -0.0, 1,   -1,   0.5,  -2.5,  3,
                                        1e-30, -80,  1e4, 1e30, kInf, -kInf, std::nan("")};
    std::vector<int64_t> sizes = {std::ssize(values)};
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      inputs_[i] = IsFed(i) ? Constant(values, sizes) : Reshape(inputs_[i], {-1})[0];
      sizes.push_back(1);
    }
    return *this;
  }

  Application& FeedingEverything() {
    feeds_everything_ = true;
    return *this;
  }

  bool has_constant_integers() const { return fed().size() < Application(*this).FeedingEverything().fed().size(); }

  // Whether an engine may add in another order.
  bool sums() const { return StandardOps().Find(sample_.op)->cost >= internal::Cost::kReduction; }

  Tensors KernelResults() const { return Apply(inputs_); }

  Tensors fed() const {
    Tensors fed;
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      if (IsFed(i)) fed.push_back(inputs_[i]);
    }
    return fed;
  }

  Program program() const {
    return [application = *this](const Tensors& fed) {
      Tensors inputs = application.inputs_;
      for (int i = 0, next = 0; i < std::ssize(inputs); ++i) {
        if (application.IsFed(i)) inputs[i] = fed[next++];
      }
      if (application.sample_.symmetric) inputs[0] = 0.5 * (inputs[0] + MatrixTranspose(inputs[0]));
      return application.Apply(inputs);
    };
  }

 private:
  static constexpr size_t kEnlargedRank = 4;

  bool IsFed(int i) const {
    return i != sample_.held_input && (feeds_everything_ || internal::IsFloat(inputs_[i].dtype()));
  }
  Tensors Apply(const Tensors& inputs) const {
    return internal::ApplyOp(sample_.op, internal::AsOperands(inputs), sample_.attrs).all();
  }

  Sample sample_;
  Tensors inputs_;
  bool feeds_everything_ = false;
};

absl::Status CheckInferredTypes(const Application& application, Declared declared) {
  const Graph graph = TraceProgram(application.program(), application.fed(), declared);
  LG_RETURN_IF_ERROR(graph.status());
  const Tensors results = application.KernelResults();
  for (size_t i = 0; i < results.size(); ++i) {
    const Type inferred = internal::TypeOf(graph.Find(Text("y", i)));
    const Type actual = internal::TypeOf(results[i]);
    const bool admits = inferred.dtype() == actual.dtype() && Join(inferred, actual).shape() == inferred.shape();
    const bool knows_wrongly =
        inferred.values() && actual.values() &&
        !std::ranges::equal(*inferred.values(), *actual.values(), [](auto a, auto b) { return !a.Contradicts(b); });
    const bool is_vague = declared == Declared::kSizes && !inferred.has_rank();
    if (!admits || knows_wrongly || is_vague) {
      return absl::InternalError(Text("result ", i, " is inferred as ", inferred, " but is ", results[i]));
    }
  }
  return absl::OkStatus();
}

// The engines run a composite's expansion, and native code has its own version of most primitives.
absl::Status CheckEngines(const Application& application) {
  const Tensors expected = application.KernelResults();
  LG_RETURN_IF_ERROR(internal::FirstError(expected));
  const Graph graph = TraceProgram(application.program(), application.fed());
  for (Engine engine : kEngines) {
    Session session(graph, {.engine = engine});
    LG_ASSIGN_OR_RETURN(const Tensors actual,
                        session.Run(NumberedFeeds("x", application.fed()), Numbered("y", expected.size())));
    for (size_t i = 0; i < expected.size(); ++i) {
      const double rounding = (expected[i].dtype() == kFloat32 ? 2e-6 : 1e-14) * (application.sums() ? 10 : 1);
      const Tolerance tolerance = {rounding, rounding};
      LG_RETURN_IF_ERROR(internal::WithContext(Compare(actual[i], expected[i], tolerance),
                                               Text("result ", i, " of the ", ::testing::PrintToString(engine))));
    }
  }
  return absl::OkStatus();
}

// Each trip takes rows of its own of the first `mapped` inputs, as they lie, and shares the others. There are enough to
// put the loop on lanes.
absl::Status CheckInAMap(const Application& application, int64_t mapped, bool has_gradients) {
  constexpr int64_t kTrips = 1001;
  Tensors inputs = application.fed();
  for (Tensor& input : absl::MakeSpan(inputs).first(mapped)) {
    std::vector<int64_t> sizes(input.shape().dims().size() + 1, 1);
    sizes[0] = kTrips;
    input = Cast(Reshape(1 - Range(1.0 * kTrips) / (8 * kTrips), sizes), input.dtype()) * input;
  }
  const Program map = [&](const Tensors& x) {
    const auto trip = [&](Tensors rows) {
      rows.insert(rows.end(), x.begin() + mapped, x.end());
      return application.program()(rows);
    };
    return Map(trip, Tensors(x.begin(), x.begin() + mapped));
  };
  const Graph graph = TraceProgram(has_gradients ? WithGradients(map) : map, inputs);
  const size_t count = application.KernelResults().size() + (has_gradients ? inputs.size() : 0);
  return RunOnEveryEngine(graph, NumberedFeeds("x", inputs), Numbered("y", count)).status();
}

bool HasFloats(const Tensors& tensors) { return std::ranges::count(tensors, kFloat64, &Tensor::dtype) > 0; }

std::string Describe(const Sample& sample) {
  std::string text = sample.op + " of";
  for (const Array& input : sample.inputs) text += Text(" ", input.type());
  return text;
}

class EveryOp : public ::testing::TestWithParam<std::string> {
 protected:
  static const Samples& samples() { return SamplesByOp().at(GetParam()); }
};

TEST_P(EveryOp, InfersTypesThatItsResultsHave) {
  for (const Sample& sample : samples()) {
    SCOPED_TRACE(Describe(sample));
    for (Declared declared : {Declared::kSizes, Declared::kRanks, Declared::kNothing}) {
      EXPECT_TRUE(Succeeds(CheckInferredTypes(Application(sample), declared)));
      if (declared == Declared::kSizes) continue;
      EXPECT_TRUE(Succeeds(CheckInferredTypes(Application(sample).FeedingEverything(), declared)));
    }
  }
}

TEST_P(EveryOp, RunsOnEveryEngineAsItsKernelDoes) {
  for (const Sample& sample : samples()) {
    SCOPED_TRACE(Describe(sample));
    const Application plain(sample);
    const bool has_floats = HasFloats(plain.fed());
    EXPECT_TRUE(Succeeds(CheckEngines(plain)));
    if (has_floats) {
      EXPECT_TRUE(Succeeds(CheckEngines(Application(sample).InFloat32())));
    }
    if (plain.has_constant_integers()) {
      EXPECT_TRUE(Succeeds(CheckEngines(Application(sample).FeedingEverything())));
    }
    if (!StandardOps().Find(sample.op)->has(internal::kElementwise)) continue;
    EXPECT_TRUE(Succeeds(CheckEngines(Application(sample).FeedingEverything().Enlarged())));
    if (has_floats) {
      EXPECT_TRUE(Succeeds(CheckEngines(Application(sample).InFloat32().Enlarged())));
    }
  }
}

TEST_P(EveryOp, IsRightInAMap) {
  for (const Sample& sample : samples()) {
    SCOPED_TRACE(Describe(sample));
    const Application application(sample);
    if (!HasFloats(application.fed())) continue;
    const bool has_gradients = HasFloats(application.KernelResults()) && !BlocksGradients(sample.op);
    for (const int64_t mapped : std::set<int64_t>{1, std::ssize(application.fed())})
      EXPECT_TRUE(Succeeds(CheckInAMap(application, mapped, has_gradients))) << mapped;
  }
}

TEST_P(EveryOp, IsRightWithSizesAtRunTime) {
  for (const Sample& sample : samples()) {
    SCOPED_TRACE(Describe(sample));
    const Application application(sample);
    const Program program = application.program();
    EXPECT_TRUE(
        Succeeds(CheckRunTimeSizes(BlocksGradients(GetParam()) ? program : WithGradients(program), application.fed())));
  }
}

TEST_P(EveryOp, HasTheDerivativesThatFiniteDifferencesGive) {
  for (const Sample& sample : samples()) {
    SCOPED_TRACE(Describe(sample));
    const Application application(sample);
    if (!HasFloats(application.fed()) || !HasFloats(application.KernelResults()) || BlocksGradients(sample.op))
      continue;
    EXPECT_TRUE(Succeeds(Trial(application.program(), application.fed()).CheckDerivatives()));
    // The rules must then ask for shapes at run time, and next for axes and indices too.
    EXPECT_TRUE(Succeeds(Trial(application.program(), application.fed(), Declared::kRanks).CheckReverseMode()));
    if (!application.has_constant_integers()) continue;
    const Application dynamic = Application(sample).FeedingEverything();
    const absl::Status status = Trial(dynamic.program(), dynamic.fed(), Declared::kRanks).CheckReverseMode();
    EXPECT_TRUE(status.ok() || (NeedsConstantAxes(sample.op) && Fails(status, "needs to know"))) << status;
  }
}

INSTANTIATE_TEST_SUITE_P(, EveryOp, ::testing::ValuesIn(SampledOps()), [](const auto& test) { return test.param; });

TEST(OpTable, ElementwiseOpsTreatZerosInfinitiesAndNanAlikeOnEveryEngine) {
  for (const auto& [op, samples] : SamplesByOp()) {
    if (!StandardOps().Find(op)->has(internal::kElementwise) || !HasFloats(Application(samples[0]).fed())) continue;
    EXPECT_TRUE(Succeeds(CheckEngines(Application(samples[0]).OnSpecialValues()))) << op;
    EXPECT_TRUE(Succeeds(CheckEngines(Application(samples[0]).OnSpecialValues().InFloat32()))) << op;
  }
}

TEST(OpTable, HasTheOpsThatNamesHListsAndNoOthers) {
  std::set<std::string_view> listed(std::begin(internal::kOpNames), std::end(internal::kOpNames));
  for (const OpDef& op : StandardOps().ops()) EXPECT_EQ(listed.erase(op.name), 1) << "add it to kOpNames: " << op.name;
  for (std::string_view name : listed) ADD_FAILURE() << "kOpNames has an op that the table lacks: " << name;
}

TEST(OpTable, HasASampleForEveryTensorOp) {
  for (const OpDef& op : StandardOps().ops()) {
    EXPECT_TRUE(!IsTensorOp(op) || SamplesByOp().contains(op.name)) << op.name << " has no sample";
  }
}

}  // namespace
}  // namespace loopgrad::testing
