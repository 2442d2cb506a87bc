// History::Backward. Its work is ordinary ops, which other tapes and accumulators may record.

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "loopgrad/eager/history.h"
#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/operators.h"
#include "loopgrad/ops/shapes_of.h"

namespace loopgrad::internal {
namespace {

constexpr int64_t kMaxReservedSteps = 1 << 20;
// A long tape is far larger than the caches, so entries and then their values are fetched this many steps early.
constexpr size_t kLookAhead = 4;
constexpr size_t kCacheLine = 64;

using FewTensors = absl::InlinedVector<Tensor, 3>;

// The cotangents that are still being summed, and those of the sources.
class Cotangents {
 public:
  explicit Cotangents(const Tensors& sources) {
    for (const Tensor& source : sources) sources_.insert(IdOf(source));
  }

  const absl::Status& status() const { return status_; }
  bool Wants(const Entry::Input& input) const {
    return input.id != 0 && ((input.producer && input.producer->leads_to_source) || sources_.contains(input.id));
  }

  void Add(TensorId id, const Tensor& term) {
    if (!term.defined()) return;
    Tensor& sum = sums_[id];
    if (!sum.defined() && term.ok()) {
      sum = term;
      return;
    }
    const Value* value = ValueOf(term);
    sum = sum.defined() && value && value->is_array() ? sum + term : Accumulate(sum, term);
    if (!sum.ok()) status_.Update(sum.status());
  }

  Tensor Remove(TensorId id) {
    const auto found = sums_.find(id);
    if (found == sums_.end()) return {};
    Tensor sum = std::move(found->second);
    sums_.erase(found);
    return sum;
  }

  // The whole sum, which is kept only if it is a source's.
  Tensor Finish(TensorId id) { return sources_.contains(id) ? sums_[id] : Remove(id); }

 private:
  absl::flat_hash_set<TensorId> sources_;
  absl::flat_hash_map<TensorId, Tensor> sums_;
  absl::Status status_;
};

// What a rule sees of an entry.
class EntryVjp : public VjpContext {
 public:
  EntryVjp(const Entry& entry, const FewTensors& inputs, const FewTensors& outputs, const FewTensors& given,
           Cotangents& sums)
      : VjpContext(inputs, outputs, entry.attrs), entry_(entry), given_(given), sums_(sums) {}

  bool has_cotangent(int i) const override { return given_[i].defined(); }
  Tensor cotangent(int i) override { return has_cotangent(i) ? given_[i] : ZerosOf(output(i)); }
  bool wants(int i) const override { return sums_.Wants(entry_.inputs[i]); }
  void Add(int i, const Tensor& gradient) override {
    if (wants(i)) sums_.Add(entry_.inputs[i].id, gradient);
  }
  void Update(int i, const std::function<Tensor(const Tensor& sum)>& add_to) override {
    if (!wants(i)) return;
    const Tensor sum = sums_.Remove(entry_.inputs[i].id);
    Add(i, add_to(sum.defined() ? sum : ZerosOf(input(i))));
  }

 private:
  const Entry& entry_;
  const FewTensors& given_;
  Cotangents& sums_;
};

struct Step {
  int64_t sequence;
  Entry* entry;
  std::shared_ptr<Origin> origin;
};

// The entries that `ys` were computed from, the latest first.
std::vector<Step> StepsBehind(const Tensors& ys, const Ledger& ledger, int64_t pass, int64_t recorded) {
  std::vector<Step> steps;
  steps.reserve(std::min(recorded, kMaxReservedSteps));
  const auto reach = [&](Entry* entry, const std::shared_ptr<Origin>& origin) {
    if (entry && std::exchange(entry->pass, pass) != pass) steps.push_back({entry->sequence, entry, origin});
  };
  for (const Tensor& y : ys) reach(static_cast<Entry*>(ledger.Find(y)), TensorAccess::State(y)->origin);
  for (size_t i = 0; i < steps.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    for (const Entry::Input& input : steps[i].entry->inputs) reach(input.producer, input.origin);
  }
  if (!std::ranges::is_sorted(steps, std::greater(), &Step::sequence)) {
    std::ranges::sort(steps, std::greater(), &Step::sequence);
  }
  return steps;
}

// Result `i` of a step as the other listeners know it, so that they can differentiate the backward pass.
Tensor OutputOf(const Step& step, int i) {
  const Entry::Output& output = step.entry->outputs[i];
  const Value& value = *ValueOf(output.value);
  if (!CarriesDerivative(value) || (value.is_array() && !value.array().valid())) return output.value;
  return TensorAccess::Make({.value = value, .id = output.id, .origin = step.origin, .result_index = i});
}

absl::Status Run(const Step& step, Cotangents& sums) {
  const Entry& entry = *step.entry;
  FewTensors given;
  for (const Entry::Output& output : entry.outputs) {
    given.push_back(CarriesDerivative(*ValueOf(output.value)) ? sums.Finish(output.id) : Tensor());
  }
  if (std::ranges::none_of(given, &Tensor::defined)) return absl::OkStatus();
  if (entry.op && !HasOwnRule(*entry.op)) return NoDerivative({.op = entry.op});
  FewTensors inputs;
  FewTensors outputs;
  for (const Entry::Input& input : entry.inputs) inputs.push_back(input.value);
  for (int i = 0; i < std::ssize(entry.outputs); ++i) outputs.push_back(OutputOf(step, i));
  EntryVjp context(entry, inputs, outputs, given, sums);
  entry.op ? ApplyOwnRule(*entry.op, context) : entry.rule->backward(context);
  return sums.status();
}

template <typename T>
void Prefetch(const T* object) {
  for (size_t offset = 0; offset < sizeof(T); offset += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const char*>(object) + offset);
  }
}

void GiveUpValues(Entry& entry) {
  entry.inputs.clear();
  entry.outputs.clear();
  entry.rule.reset();
}

}  // namespace

absl::StatusOr<Tensors> History::Backward(const Tensors& ys, const Tensors& xs, const Tensors& cotangents,
                                          bool is_last) {
  if (is_going_backward_) return absl::FailedPreconditionError("a tape cannot be asked during its own backward pass");
  is_going_backward_ = true;
  const absl::Cleanup done = [&] { is_going_backward_ = false; };
  Cotangents sums(xs);
  for (size_t i = 0; i < ys.size(); ++i) {
    if (!CarriesDerivative(*ValueOf(ys[i]))) continue;
    LG_ASSIGN_OR_RETURN(const Tensor seed,
                        FitDerivative(cotangents[i].defined() ? cotangents[i] : FilledAs(ys[i], 1), ys[i]));
    sums.Add(IdOf(ys[i]), seed);
  }
  LG_RETURN_IF_ERROR(sums.status());

  std::vector<Step> steps = StepsBehind(ys, ledger_, ++passes_, recorded_);
  for (size_t i = steps.size(); i-- > 0;) {
    if (i >= 2 * kLookAhead) Prefetch(steps[i - 2 * kLookAhead].entry);
    Entry& entry = *steps[i].entry;
    entry.leads_to_source = std::ranges::any_of(entry.inputs, [&](const Entry::Input& x) { return sums.Wants(x); });
    if (is_last && !entry.leads_to_source) GiveUpValues(entry);
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    if (i + 2 * kLookAhead < steps.size()) {
      Prefetch(steps[i + 2 * kLookAhead].entry);
      Prefetch(steps[i + 2 * kLookAhead].origin.get());
      for (const Entry::Input& input : steps[i + kLookAhead].entry->inputs) Prefetch(TensorAccess::State(input.value));
    }
    Step& step = steps[i];
    Entry& entry = *step.entry;
    if (const absl::Status status = entry.leads_to_source ? Run(step, sums) : absl::OkStatus(); !status.ok()) {
      return DerivativeError(entry.op, entry.rule.get(), entry.location, status);
    }
    if (is_last) GiveUpValues(entry);
    step.origin.reset();
  }
  Tensors gradients;
  for (const Tensor& x : xs) gradients.push_back(sums.Finish(IdOf(x)));
  return gradients;
}

}  // namespace loopgrad::internal
