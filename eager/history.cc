// Recording an operation with only the values that its derivative reads.

#include "loopgrad/eager/history.h"

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "loopgrad/eager/listeners.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/ties.h"

namespace loopgrad::internal {
namespace {

// Shapes or attributes that never repeat would otherwise fill the memory.
constexpr size_t kMaxForms = 1024;
constexpr size_t kMaxAttrsPerForm = 16;
constexpr int kBitsPerKind = 16;

using Form = absl::InlinedVector<int64_t, 24>;

struct Answer {
  Attrs attrs;
  std::vector<bool> is_read;
};

// Gives a rule a cotangent for every output, and collects its gradients.
class ProbingVjp : public VjpContext {
 public:
  ProbingVjp(absl::Span<const Tensor> values, const Attrs& attrs, absl::Span<const bool> wanted)
      : VjpContext(values.first(wanted.size()), values.subspan(wanted.size()), attrs), wanted_(wanted) {}

  const Tensors& gradients() const { return gradients_; }

  bool has_cotangent(int i) const override { return TypeOf(output(i)).is_differentiable(); }
  Tensor cotangent(int i) override {
    GraphBuilder& graph = *Context::Current().graph();
    return TensorAt(graph, graph.AddArgument(DerivativeType(TypeOf(output(i)))));
  }
  bool wants(int i) const override { return wanted_[i]; }
  void Add(int i, const Tensor& gradient) override {
    if (wants(i) && gradient.defined()) gradients_.push_back(gradient);
  }
  void Update(int i, const std::function<Tensor(const Tensor& sum)>& add_to) override {
    if (wants(i)) Add(i, add_to(ZerosOf(input(i))));
  }

 private:
  absl::Span<const bool> wanted_;
  Tensors gradients_;
};

// Only floats are ever dropped. If the rule cannot be traced, none is.
std::vector<bool> Probe(const Operation& operation, absl::Span<const bool> wanted) {
  Tensors values(operation.inputs.begin(), operation.inputs.end());
  values.insert(values.end(), operation.outputs.begin(), operation.outputs.end());
  const std::vector<Type> types = TypesOf(values);
  const auto traced = Trace("", nullptr, types, [&](Tensors arguments) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (types[i].is_tensor() && !types[i].is_inexact()) arguments[i] = values[i];
    }
    ProbingVjp context(arguments, operation.attrs, wanted);
    ApplyOwnRule(*operation.op, context);
    return context.gradients();
  });
  if (!traced.ok()) return std::vector<bool>(values.size(), true);

  const FuncGraph& graph = **traced;
  std::vector<bool> is_used(graph.size());
  for (Port result : graph.results()) is_used[result.node] = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.node(id).op->has(kReadsShapeOnly)) continue;
    for (Port input : graph.node(id).inputs) is_used[input.node] = true;
  }
  std::vector<bool> is_read;
  for (size_t i = 0; i < values.size(); ++i) is_read.push_back(!types[i].is_inexact() || is_used[graph.arguments()[i]]);
  return is_read;
}

int64_t KindOfInput(const Operation& operation, absl::Span<const bool> wanted, size_t i) {
  return static_cast<int64_t>(TensorAccess::State(operation.inputs[i])->value.dtype()) * 2 + wanted[i];
}

// A quicker way for the commonest ops, which have one or two inputs and no attributes.
const std::vector<bool>& ReadByFormula(const Operation& operation, absl::Span<const bool> wanted) {
  thread_local absl::flat_hash_map<std::pair<const OpDef*, int64_t>, std::vector<bool>> known;
  int64_t kinds = 0;
  for (size_t i = 0; i < wanted.size(); ++i) kinds = kinds << kBitsPerKind | KindOfInput(operation, wanted, i);
  std::vector<bool>& is_read = known[{operation.op, kinds}];
  if (is_read.empty()) is_read = Probe(operation, wanted);
  return is_read;
}

Form FormOf(const Operation& operation, absl::Span<const bool> wanted) {
  Form form = {reinterpret_cast<intptr_t>(operation.op), std::ssize(wanted)};
  for (size_t i = 0; i < wanted.size(); ++i) form.push_back(KindOfInput(operation, wanted, i));
  // The formula of an elementwise op is the same for all shapes.
  if (operation.op->partial) return form;
  for (const absl::Span<const Tensor> tensors : {operation.inputs, operation.outputs}) {
    for (const Tensor& tensor : tensors) {
      const Value& value = TensorAccess::State(tensor)->value;
      form.push_back(value.is_array() ? value.array().rank() : -1);
      if (value.is_array()) form.insert(form.end(), value.array().sizes().begin(), value.array().sizes().end());
    }
  }
  return form;
}

// A flag for each input of `operation` and then for each output, given the inputs whose gradients are `wanted`. Its
// op's rule is traced to find out, once for each form of operands. The answer is valid until the thread's next call.
const std::vector<bool>& ValuesRead(const Operation& operation, absl::Span<const bool> wanted) {
  if (operation.op->map_floats && operation.op->partial && operation.attrs.empty()) {
    return ReadByFormula(operation, wanted);
  }
  thread_local absl::flat_hash_map<Form, std::vector<Answer>> known;
  if (known.size() > kMaxForms) known.clear();
  std::vector<Answer>& answers = known[FormOf(operation, wanted)];
  for (const Answer& answer : answers) {
    if (answer.attrs == operation.attrs) return answer.is_read;
  }
  if (answers.size() > kMaxAttrsPerForm) answers.clear();
  answers.push_back({operation.attrs, Probe(operation, wanted)});
  return answers.back().is_read;
}

}  // namespace

std::optional<Entry::Number> AsNumber(const Tensor& tensor) {
  const TensorState& state = *TensorAccess::State(tensor);
  if (!state.value.is_array()) return std::nullopt;
  const Array& array = state.value.array();
  if (array.rank() > 0 || !IsFloat(array.dtype()) || !array.valid()) return std::nullopt;
  return Entry::Number{array.DoubleAt(0), array.dtype(), state.result_index};
}

Tensor Restore(Value value, TensorId id, const std::shared_ptr<Origin>& origin, int result_index) {
  return TensorAccess::Make({.value = std::move(value), .id = id, .origin = origin, .result_index = result_index});
}

Tensor InputOf(const Entry::Input& input) {
  const auto* number = std::get_if<Entry::Number>(&input.value);
  if (number == nullptr) return std::get<Tensor>(input.value);
  return Restore(Array::Scalar(number->dtype, number->value), input.id, input.origin, number->result_index);
}

const Attrs& Entry::attrs() const {
  static const Attrs* const kNone = new Attrs;
  return extras ? extras->attrs : *kNone;
}

void History::Watch(const Tensor& tensor) {
  if (!ledger_.Find(tensor)) watched_.insert(IdOf(tensor));
}

Tensor History::Hollow(const Tensor& tensor) {
  const Value& value = TensorAccess::State(tensor)->value;
  if (!value.is_array() || !IsInexact(value.array().dtype())) return EagerTensor(value);
  const Array* last = last_hollow_.defined() ? &TensorAccess::State(last_hollow_)->value.array() : nullptr;
  if (!last || last->dtype() != value.array().dtype() || last->sizes() != value.array().sizes()) {
    last_hollow_ = EagerTensor(Array::Hollow(value.array()));
  }
  return last_hollow_;
}

bool History::FollowsTie(const Operation& operation) const {
  const auto follows_tie = [&](const Tensor& input) {
    const auto* producer = static_cast<const Entry*>(ledger_.Find(input));
    return producer != nullptr && producer->follows_tie;
  };
  if (first_tie_ && std::ranges::any_of(operation.inputs, follows_tie)) return true;
  if (operation.outputs.size() < 2 || operation.op == nullptr || !IsSpectral(*operation.op)) return false;
  const Context unrecorded(nullptr);
  return !RefuseTies(operation.outputs).ok();
}

void History::Record(const Operation& operation) {
  const size_t count = operation.inputs.size();
  absl::InlinedVector<bool, 8> wanted;
  for (const Tensor& input : operation.inputs) wanted.push_back(Follows(input));
  if (std::ranges::count(wanted, true) == 0) return;
  const std::vector<bool>* is_read =
      operation.op && HasOwnRule(*operation.op) ? &ValuesRead(operation, wanted) : nullptr;
  const bool reads_inputs = operation.rule && operation.rule->reads_inputs;

  std::unique_ptr<Entry> entry(new Entry);
  entry->op = operation.op;
  if (operation.rule || !operation.attrs.empty()) {
    entry->extras = std::make_unique<Entry::Extras>(operation.rule, operation.attrs);
  }
  entry->location = operation.location;
  entry->sequence = ++recorded_;
  entry->follows_tie = FollowsTie(operation);
  if (entry->follows_tie && !first_tie_) first_tie_ = entry->sequence;
  for (size_t i = 0; i < count; ++i) {
    const Tensor& tensor = operation.inputs[i];
    Entry::Input& input = entry->inputs.emplace_back();
    if (wanted[i]) {
      input.id = IdOf(tensor);
      input.producer = static_cast<Entry*>(ledger_.Find(tensor));
      if (input.producer != nullptr) input.origin = TensorAccess::State(tensor)->origin;
    }
    if (!(is_read ? (*is_read)[i] : reads_inputs) && !entry->follows_tie) {
      input.value = Hollow(tensor);
    } else if (const auto number = input.producer ? AsNumber(tensor) : std::nullopt) {
      input.value = *number;
    } else {
      input.value = tensor;
    }
  }
  for (size_t i = 0; i < operation.outputs.size(); ++i) {
    const Tensor& tensor = operation.outputs[i];
    Entry::Output& output = entry->outputs.emplace_back();
    output.id = IdOf(tensor);
    if (!is_read || !(*is_read)[count + i]) {
      output.value = Hollow(tensor);
    } else if (const auto number = AsNumber(tensor)) {
      output.value = *number;
    } else {
      output.value = EagerTensor(*ValueOf(tensor));
    }
  }
  ledger_.Add(operation.outputs, std::move(entry));
}

}  // namespace loopgrad::internal
