// History::Backward. Its work is ordinary ops, which other tapes and accumulators may record.

#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "loopgrad/eager/history.h"
#include "loopgrad/eager/scalar_rules.h"
#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/math/operators.h"

namespace loopgrad::internal {
namespace {

using FewTensors = absl::InlinedVector<Tensor, 3>;

std::optional<Entry::Number> NumberIn(const Entry::Kept& kept) {
  const auto* tensor = std::get_if<Tensor>(&kept);
  if (tensor == nullptr) return std::get<Entry::Number>(kept);
  return tensor->defined() ? AsNumber(*tensor) : std::nullopt;
}

// The cotangents that are still being summed, and those of the sources.
class Cotangents {
 public:
  Cotangents(const Tensors& sources, const absl::flat_hash_set<TensorId>& watched) {
    for (const Tensor& source : sources) sources_.insert(IdOf(source));
    wants_all_ = watched.size() <= sources_.size() &&
                 std::ranges::all_of(watched, [&](TensorId id) { return sources_.contains(id); });
  }

  const absl::Status& status() const { return status_; }
  bool empty() const { return sums_.empty(); }
  // Whether all that the tape watches are sources, so that each of its entries leads to one.
  bool wants_all() const { return wants_all_; }
  bool IsSource(TensorId id) const { return sources_.contains(id); }
  bool Wants(const Entry::Input& input) const {
    if (input.id == 0 || wants_all_) return input.id != 0;
    return (input.producer && input.producer->leads_to_source) || sources_.contains(input.id);
  }

  void Add(TensorId id, const Tensor& term) {
    if (!term.defined()) return;
    Tensor& sum = MakeTensor(sums_[id]);
    if (!sum.defined() && term.ok()) {
      sum = term;
      return;
    }
    const Value* value = ValueOf(term);
    sum = sum.defined() && value && value->is_array() ? sum + term : Accumulate(sum, term);
    if (!sum.ok()) status_.Update(sum.status());
  }

  // Only while no listener records, as none would see the addition.
  void Add(TensorId id, Entry::Number term) {
    const auto [found, is_new] = sums_.try_emplace(id, term);
    if (is_new) return;
    const std::optional<Entry::Number> sum = NumberIn(found->second);
    if (!sum) return Add(id, EagerTensor(Array::Scalar(term.dtype, term.value)));
    term.value += sum->value;
    if (term.dtype == kFloat32) term.value = static_cast<float>(term.value);
    found->second = term;
  }

  // The sum so far, if there is one and it is a scalar.
  std::optional<Entry::Number> NumberOf(TensorId id) const {
    const auto found = sums_.find(id);
    return found == sums_.end() ? std::nullopt : NumberIn(found->second);
  }

  Tensor Remove(TensorId id) {
    const auto found = sums_.find(id);
    if (found == sums_.end()) return {};
    Tensor sum = std::move(MakeTensor(found->second));
    sums_.erase(found);
    return sum;
  }

  // The whole sum, which is kept only if it is a source's.
  Tensor Finish(TensorId id) { return sources_.contains(id) ? MakeTensor(sums_[id]) : Remove(id); }
  // The same for one that is no longer needed.
  void Drop(TensorId id) {
    if (!sources_.contains(id)) sums_.erase(id);
  }

 private:
  static Tensor& MakeTensor(Entry::Kept& sum) {
    if (const auto* number = std::get_if<Entry::Number>(&sum)) {
      sum = EagerTensor(Array::Scalar(number->dtype, number->value));
    }
    return std::get<Tensor>(sum);
  }

  absl::flat_hash_set<TensorId> sources_;
  absl::flat_hash_map<TensorId, Entry::Kept> sums_;
  absl::Status status_;
  bool wants_all_;
};

// What a rule sees of an entry.
class EntryVjp : public VjpContext {
 public:
  EntryVjp(const Entry& entry, const FewTensors& inputs, const FewTensors& outputs, const FewTensors& given,
           Cotangents& sums)
      : VjpContext(inputs, outputs, entry.attrs()), entry_(entry), given_(given), sums_(sums) {}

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

// Goes through the entries that some tensors were computed from, the latest first.
class Walk {
 public:
  Walk(const Tensors& ys, const Ledger& ledger, int64_t pass) : pass_(pass) {
    for (const Tensor& y : ys) Reach(static_cast<Entry*>(ledger.Find(y)), TensorAccess::State(y)->origin);
  }

  bool is_done() const { return heap_.empty(); }

  Step Next() {
    std::ranges::pop_heap(heap_, {}, &Step::sequence);
    Step step = std::move(heap_.back());
    heap_.pop_back();
    for (const Entry::Input& input : step.entry->inputs) Reach(input.producer, input.origin);
    return step;
  }

 private:
  void Reach(Entry* entry, const std::shared_ptr<Origin>& origin) {
    if (entry == nullptr || entry->pass == pass_) return;
    entry->pass = pass_;
    // A long tape is far larger than the caches.
    for (const Entry::Input& input : entry->inputs) __builtin_prefetch(input.producer);
    heap_.push_back({entry->sequence, entry, origin});
    std::ranges::push_heap(heap_, {}, &Step::sequence);
  }

  int64_t pass_;
  std::vector<Step> heap_;
};

Tensor OutputOf(const Step& step, int i) {
  const Entry::Output& output = step.entry->outputs[i];
  if (const auto* number = std::get_if<Entry::Number>(&output.value)) {
    return Restore(Array::Scalar(number->dtype, number->value), output.id, step.origin, i);
  }
  const auto& tensor = std::get<Tensor>(output.value);
  const Value& value = TensorAccess::State(tensor)->value;
  if (!CarriesDerivative(value) || (value.is_array() && !value.array().valid())) return tensor;
  return Restore(value, output.id, step.origin, i);
}

// A short cut for an elementwise op on scalars, if no listener needs to see its work. Says whether it was taken.
bool RunOnNumbers(const Entry& entry, Cotangents& sums, ScalarRules& rules) {
  if (!entry.op || !ScalarRules::Covers(*entry.op) || Context::Current().listening_recorder()) return false;
  const Entry::Output& output = entry.outputs[0];
  const std::optional<Entry::Number> cotangent = sums.NumberOf(output.id);
  if (!cotangent) return false;
  const auto read = [](const Entry::Kept& kept) { return NumberIn(kept).value_or(Entry::Number{NAN}).value; };
  const ScalarRules::Operands operands = {read(entry.inputs.front().value), read(entry.inputs.back().value),
                                          read(output.value), cotangent->value};
  std::array<std::optional<double>, 2> gradients;
  for (int i = 0; i < std::ssize(entry.inputs); ++i) {
    if (!sums.Wants(entry.inputs[i])) continue;
    gradients[i] = rules.Gradient(*entry.op, i, cotangent->dtype, operands);
    if (!gradients[i]) return false;
  }
  sums.Drop(output.id);
  for (int i = 0; i < std::ssize(entry.inputs); ++i) {
    if (gradients[i]) sums.Add(entry.inputs[i].id, Entry::Number{*gradients[i], cotangent->dtype});
  }
  return true;
}

// Tied vectors that still have a cotangent were not replayed. They are refused if the derivative also takes another
// way, as the values may come by that.
absl::Status CheckTies(const FewTensors& outputs, const FewTensors& cotangents, const Cotangents& sums) {
  const bool uses_vectors = std::any_of(cotangents.begin() + 1, cotangents.end(), std::mem_fn(&Tensor::defined));
  return uses_vectors && (cotangents[0].defined() || !sums.empty()) ? RefuseTies(outputs) : absl::OkStatus();
}

absl::Status Run(const Step& step, Cotangents& sums, ScalarRules& rules) {
  const Entry& entry = *step.entry;
  if (RunOnNumbers(entry, sums, rules)) return sums.status();
  FewTensors given;
  for (const Entry::Output& output : entry.outputs) {
    const auto* tensor = std::get_if<Tensor>(&output.value);
    const bool carries = tensor == nullptr || CarriesDerivative(TensorAccess::State(*tensor)->value);
    given.push_back(carries ? sums.Finish(output.id) : Tensor());
  }
  if (std::ranges::none_of(given, &Tensor::defined)) return absl::OkStatus();
  if (entry.op && !HasOwnRule(*entry.op)) return NoDerivative({.op = entry.op});
  FewTensors inputs;
  FewTensors outputs;
  for (const Entry::Input& input : entry.inputs) inputs.push_back(InputOf(input));
  for (int i = 0; i < std::ssize(entry.outputs); ++i) outputs.push_back(OutputOf(step, i));
  if (entry.follows_tie && entry.op && GivesVectors(*entry.op, entry.attrs()))
    LG_RETURN_IF_ERROR(CheckTies(outputs, given, sums));
  EntryVjp context(entry, inputs, outputs, given, sums);
  entry.op ? ApplyOwnRule(*entry.op, context) : entry.rule()->backward(context);
  return sums.status();
}

void GiveUpValues(Entry& entry) {
  entry.inputs.clear();
  entry.outputs.clear();
  entry.extras.reset();
}

void MarkWaysToSources(Walk walk, const Cotangents& sums, bool is_last) {
  std::vector<Step> steps;
  while (!walk.is_done()) steps.push_back(walk.Next());
  for (size_t i = steps.size(); i-- > 0;) {
    Entry& entry = *steps[i].entry;
    entry.leads_to_source = std::ranges::any_of(entry.inputs, [&](const Entry::Input& x) { return sums.Wants(x); });
    if (is_last && !entry.leads_to_source) GiveUpValues(entry);
  }
}

// Those that follow a tie, the latest first.
std::vector<const Entry*> EntriesSince(int64_t first_tie, Walk walk) {
  std::vector<const Entry*> entries;
  while (!walk.is_done()) {
    const Entry* entry = walk.Next().entry;
    if (entry->sequence < first_tie) break;
    if (entry->follows_tie) entries.push_back(entry);
  }
  return entries;
}

// If that is needed and possible, it takes the cotangents back through all the `entries` at once, and leaves them none.
absl::Status GoBackAcrossTies(std::vector<const Entry*> entries, Cotangents& sums) {
  std::erase_if(entries, [&](const Entry* entry) { return !sums.wants_all() && !entry->leads_to_source; });
  const auto makes_source = [&](const Entry* entry) {
    return std::ranges::any_of(entry->outputs, [&](const Entry::Output& output) { return sums.IsSource(output.id); });
  };
  if (!ShouldReplay(entries) || std::ranges::any_of(entries, makes_source)) return absl::OkStatus();
  std::vector<TensorId> ys;
  Tensors cotangents;
  for (const Entry* entry : entries) {
    for (const Entry::Output& output : entry->outputs) {
      Tensor cotangent = sums.Remove(output.id);
      if (!cotangent.defined()) continue;
      ys.push_back(output.id);
      cotangents.push_back(std::move(cotangent));
    }
  }
  std::vector<TensorId> xs;
  for (const Entry::Input* input : InputsFromOutside(entries)) {
    if (sums.Wants(*input)) xs.push_back(input->id);
  }
  const Tensors gradients = Replay(entries, ys, xs, [&](const Tensors& results, const Tensors& sources) {
    return Differentiate({results, sources}, cotangents);
  });
  LG_RETURN_IF_ERROR(FirstError(gradients));
  for (size_t i = 0; i < xs.size(); ++i) sums.Add(xs[i], gradients[i]);
  return sums.status();
}

}  // namespace

std::vector<const Entry*> History::EntriesSinceTie(const Tensor& y) {
  return first_tie_ ? EntriesSince(*first_tie_, Walk({y}, ledger_, ++passes_)) : std::vector<const Entry*>();
}

absl::StatusOr<Tensors> History::Backward(const Tensors& ys, const Tensors& xs, const Tensors& cotangents,
                                          bool is_last) {
  if (is_going_backward_) return absl::FailedPreconditionError("a tape cannot be asked during its own backward pass");
  is_going_backward_ = true;
  const absl::Cleanup done = [&] { is_going_backward_ = false; };
  Cotangents sums(xs, watched_);
  for (size_t i = 0; i < ys.size(); ++i) {
    if (!CarriesDerivative(*ValueOf(ys[i]))) continue;
    LG_ASSIGN_OR_RETURN(const Tensor seed,
                        FitDerivative(cotangents[i].defined() ? cotangents[i] : FilledAs(ys[i], 1), ys[i]));
    sums.Add(IdOf(ys[i]), seed);
  }
  LG_RETURN_IF_ERROR(sums.status());

  if (!sums.wants_all()) MarkWaysToSources(Walk(ys, ledger_, ++passes_), sums, is_last);
  if (first_tie_) LG_RETURN_IF_ERROR(GoBackAcrossTies(EntriesSince(*first_tie_, Walk(ys, ledger_, ++passes_)), sums));
  ScalarRules rules;
  for (Walk walk(ys, ledger_, ++passes_); !walk.is_done();) {
    const Step step = walk.Next();
    Entry& entry = *step.entry;
    const bool is_needed = sums.wants_all() || entry.leads_to_source;
    const absl::Status status = is_needed ? Run(step, sums, rules) : absl::OkStatus();
    if (!status.ok()) return DerivativeError(entry.op, entry.rule(), entry.location, status);
    if (is_last) GiveUpValues(entry);
  }
  Tensors gradients;
  for (const Tensor& x : xs) gradients.push_back(sums.Finish(IdOf(x)));
  return gradients;
}

}  // namespace loopgrad::internal
