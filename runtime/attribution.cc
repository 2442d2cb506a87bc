#include "loopgrad/runtime/attribution.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// Empty if it has none.
Value ContentOf(VariableState& variable) {
  const std::lock_guard lock(variable.mutex);
  return variable.value ? Value(*variable.value) : Value();
}

void Collect(const Value& value, std::vector<Array>& arrays) {
  if (value.is_array()) {
    if (IsFloat(value.dtype())) arrays.push_back(value.array());
  } else if (const ListValue* list = value.list()) {
    for (int64_t i = 0; i < list->size(); ++i) Collect((*list)[i], arrays);
  } else if (const OptionalValue* optional = value.optional(); optional && optional->components) {
    for (const Value& component : *optional->components) Collect(component, arrays);
  } else if (VariableState* variable = value.variable()) {
    Collect(ContentOf(*variable), arrays);
  }
}

// Takes the place of a NaN or an infinity. It lies in the domain of nearly every function.
constexpr double kHarmless = 0.5;
// A float32 holds every integer up to this.
constexpr int32_t kLargestExactFloat = 1 << 24;

// Other ops only hand a list's items on, and looking at them all would make each push cost the list's length.
bool MakesItems(const OpDef& op) {
  return Is(op, {"AddN", "TensorListFromTensor", "TensorListSplit"}) || op.name.starts_with("TensorListScatter");
}

bool OnlyMovesElements(const OpDef& op) {
  return op.has(kMovesData) || op.name.starts_with("TensorList") || Is(op, "AssignVariableOp");
}

bool IsFiniteAt(const Array& array, int64_t i) { return std::isfinite(array.DoubleAt(i)); }

// An array like `like`, whose element i is `element(i)`.
absl::StatusOr<Array> Tabulate(const Array& like, absl::FunctionRef<double(int64_t)> element) {
  LG_ASSIGN_OR_RETURN(Array array, Array::Allocate(like.dtype(), like.sizes()));
  DispatchFloat(like.dtype(), [&]<typename T> {
    for (int64_t i = 0; i < like.size(); ++i) array.data<T>()[i] = static_cast<T>(element(i));
  });
  return array;
}

// The element of `input` that broadcasting puts at element `i` of `result`.
int64_t SourceIndex(const Array& input, const Array& result, int64_t i) {
  if (input.size() == result.size()) return i;
  int64_t source = 0;
  int64_t stride = 1;
  for (int back = 1; back <= std::min(input.rank(), result.rank()); ++back) {
    const int64_t size = input.dim(input.rank() - back);
    const int64_t result_size = result.dim(result.rank() - back);
    source += i % result_size % size * stride;
    stride *= size;
    i /= result_size;
  }
  return source;
}

int32_t Lowest(int32_t a, int32_t b) { return a == kNoSuspect || b == kNoSuspect ? std::max(a, b) : std::min(a, b); }

class Inquiry {
 public:
  Inquiry(const Evidence& evidence, RunContext& context) : e_(evidence), context_(context) {
    for (const Array& result : e_.results) verdicts_.emplace_back(result.size(), kNoSuspect);
  }

  absl::StatusOr<std::vector<Suspects>> Run() && {
    if (e_.suspect_count == 0) return std::move(verdicts_);
    if (OnlyMovesElements(*e_.node.op) && e_.suspect_count <= kLargestExactFloat) {
      LG_RETURN_IF_ERROR(FollowMoves());
    } else if (e_.node.op->has(kElementwise) && std::ranges::all_of(e_.inputs, &Value::is_array)) {
      LG_RETURN_IF_ERROR(TryEachInput());
    } else {
      LG_RETURN_IF_ERROR(TrySuspectsInOrder());
    }
    return std::move(verdicts_);
  }

 private:
  struct Element {
    size_t result;
    int64_t index;
  };
  // Of another run of the node; none if the node refused its inputs.
  using Outcome = std::optional<std::vector<Array>>;

  // Runs the node with `replace(i, array)` for each float array within input i.
  absl::StatusOr<Outcome> Rerun(absl::FunctionRef<absl::StatusOr<Array>(size_t, const Array&)> replace) const {
    if (context_.alerted()) LG_RETURN_IF_ERROR(context_.Poll({}));
    Values inputs;
    for (size_t i = 0; i < e_.inputs.size(); ++i) {
      const auto replace_here = [&](const Array& array) { return replace(i, array); };
      LG_ASSIGN_OR_RETURN(inputs.emplace_back(), ReplaceFloatArrays(e_.inputs[i], replace_here));
    }
    Values consumed = inputs;
    Values outputs;
    absl::Status status = Evaluate(e_.node, absl::MakeSpan(consumed), context_.environment(), outputs);
    if (absl::IsResourceExhausted(status)) return status;
    if (!status.ok()) return Outcome();
    std::vector<Array> results = FloatResults(e_.node, inputs, outputs);
    if (!std::ranges::equal(results, e_.results, {}, &Array::size, &Array::size)) return Outcome();
    return Outcome(std::move(results));
  }

  // `array` with finite numbers in the place of the suspects after `last_kept`.
  absl::StatusOr<Array> Cleared(const Array& array, int32_t last_kept) const {
    const Suspects* suspects = e_.suspects_of(array);
    if (suspects == nullptr) return array;
    // A matrix should stay regular and positive definite, so it gets a strong diagonal and zeros elsewhere.
    const bool is_matrix =
        e_.node.op->cost == Cost::kHeavy && array.rank() >= 2 && array.dim(array.rank() - 2) == array.sizes().back();
    double diagonal = 1;
    for (int64_t i = 0; is_matrix && i < array.size(); ++i) {
      if (IsFiniteAt(array, i)) diagonal = std::max(diagonal, 2 * std::abs(array.DoubleAt(i)));
    }
    return Tabulate(array, [&](int64_t i) {
      if ((*suspects)[i] <= last_kept) return array.DoubleAt(i);
      if (!is_matrix) return kHarmless;
      const int64_t order = array.sizes().back();
      return i / order % order == i % order ? diagonal : 0;
    });
  }

  // The op moves the suspects' numbers just as it moved the elements.
  absl::Status FollowMoves() {
    const auto numbered = [&](size_t, const Array& array) {
      const Suspects* suspects = e_.suspects_of(array);
      return Tabulate(array, [&](int64_t i) { return suspects ? (*suspects)[i] : kNoSuspect; });
    };
    LG_ASSIGN_OR_RETURN(const Outcome moved, Rerun(numbered));
    for (size_t r = 0; moved && r < verdicts_.size(); ++r) {
      for (int64_t i = 0; i < (*moved)[r].size(); ++i) verdicts_[r][i] = static_cast<int32_t>((*moved)[r].DoubleAt(i));
    }
    return absl::OkStatus();
  }

  // An input is guilty of an element if it spoils that when the others are finite. If none does, all are together.
  absl::Status TryEachInput() {
    const Array& result = e_.results[0];
    Suspects together(result.size(), kNoSuspect);
    for (size_t tried = 0; tried < e_.inputs.size(); ++tried) {
      const Array& input = e_.inputs[tried].array();
      const Suspects* suspects = e_.suspects_of(input);
      if (suspects == nullptr) continue;
      const auto clear_others = [&](size_t i, const Array& array) {
        return i == tried ? array : Cleared(array, kNoSuspect);
      };
      LG_ASSIGN_OR_RETURN(const Outcome alone, Rerun(clear_others));
      for (int64_t i = 0; i < result.size(); ++i) {
        const int32_t suspect = (*suspects)[SourceIndex(input, result, i)];
        together[i] = Lowest(together[i], suspect);
        if (alone && !IsFiniteAt((*alone)[0], i)) verdicts_[0][i] = Lowest(verdicts_[0][i], suspect);
      }
    }
    for (int64_t i = 0; i < result.size(); ++i) {
      if (verdicts_[0][i] == kNoSuspect) verdicts_[0][i] = together[i];
    }
    return absl::OkStatus();
  }

  // Lets the suspects in one after another. An element's is the one that spoils it.
  absl::Status TrySuspectsInOrder() {
    std::vector<Element> spoilt;
    for (size_t r = 0; r < e_.results.size(); ++r) {
      for (int64_t i = 0; i < e_.results[r].size(); ++i) {
        if (!IsFiniteAt(e_.results[r], i)) spoilt.push_back({r, i});
      }
    }
    return Bisect(absl::MakeSpan(spoilt), kNoSuspect, e_.suspect_count);
  }

  // The suspect of each of `elements` is one from `first` to `last`.
  absl::Status Bisect(absl::Span<Element> elements, int32_t first, int32_t last) {
    if (elements.empty() || first == last) {
      for (const auto [result, index] : elements) verdicts_[result][index] = first;
      return absl::OkStatus();
    }
    const int32_t middle = first + (last - first) / 2;
    LG_ASSIGN_OR_RETURN(Outcome outcome, Rerun([&](size_t, const Array& array) { return Cleared(array, middle); }));
    const auto is_spoilt = [&](const Element& element) {
      return outcome && !IsFiniteAt((*outcome)[element.result], element.index);
    };
    const size_t count = std::ranges::partition(elements, is_spoilt).begin() - elements.begin();
    outcome.reset();
    LG_RETURN_IF_ERROR(Bisect(elements.first(count), first, middle));
    return Bisect(elements.subspan(count), middle + 1, last);
  }

  const Evidence& e_;
  RunContext& context_;
  std::vector<Suspects> verdicts_;
};

}  // namespace

std::vector<Array> FloatArraysIn(absl::Span<const Value> values) {
  std::vector<Array> arrays;
  for (const Value& value : values) Collect(value, arrays);
  return arrays;
}

absl::StatusOr<Value> ReplaceFloatArrays(const Value& value,
                                         absl::FunctionRef<absl::StatusOr<Array>(const Array&)> replace) {
  if (value.is_array() && IsFloat(value.dtype())) return replace(value.array());
  if (const ListValue* list = value.list()) {
    LG_ASSIGN_OR_RETURN(ListValue copy, list->Blank(list->size()));
    for (int64_t i = 0; i < list->size(); ++i) {
      LG_ASSIGN_OR_RETURN(copy[i], ReplaceFloatArrays((*list)[i], replace));
    }
    return Value(std::move(copy));
  }
  if (const OptionalValue* optional = value.optional(); optional && optional->components) {
    std::vector<Value> components;
    for (const Value& component : *optional->components) {
      LG_ASSIGN_OR_RETURN(components.emplace_back(), ReplaceFloatArrays(component, replace));
    }
    return Value(OptionalValue{std::move(components)});
  }
  if (VariableState* variable = value.variable()) {
    LG_ASSIGN_OR_RETURN(const Value content, ReplaceFloatArrays(ContentOf(*variable), replace));
    auto copy = std::make_shared<VariableState>();
    copy->name = variable->name;
    copy->declared = variable->declared;
    if (content.is_array()) copy->value = content.array();
    return Value(std::move(copy));
  }
  return value;
}

absl::StatusOr<std::vector<Suspects>> Attribute(const Evidence& evidence, RunContext& context) {
  return Inquiry(evidence, context).Run();
}

std::vector<Array> FloatResults(const Node& node, absl::Span<const Value> inputs, absl::Span<const Value> outputs) {
  if (node.op->has(kWritesVariable)) return FloatArraysIn(inputs.first(1));
  if (MakesItems(*node.op)) return FloatArraysIn(outputs);
  std::vector<Array> arrays;
  for (const Value& output : outputs) {
    if (output.is_array() && IsFloat(output.dtype())) arrays.push_back(output.array());
  }
  return arrays;
}

}  // namespace loopgrad::internal
