#include "loopgrad/runtime/numerics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>
#include <tuple>

#include "loopgrad/gradients/naming.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/runtime/attribution.h"

namespace loopgrad::internal {
namespace {

// Dead arrays are forgotten whenever the tracked elements have doubled, and grown by this many.
constexpr int64_t kLeastGrowth = 4096;

}  // namespace

std::string Enclosure::ToString() const {
  return node->op->role == Role::kWhile ? RunPosition{node->Describe(), trips}.ToString() : node->Describe();
}

// A node on one trip, or else a value that the run was given.
struct NumericsTracker::Origin {
  int64_t time = 0;  // Zero for what was given.
  const Node* node = nullptr;
  std::vector<Enclosure> path;
  std::string given;  // As in "the feed 'x'".
  bool is_nan = false;

  // A NaN comes before an infinity of the same time.
  using Order = std::tuple<int64_t, bool, std::string_view>;
  Order order() const { return {time, !is_nan, given}; }

  absl::Status ToError() const {
    const char* what = is_nan ? "NaN" : "infinity";
    if (node == nullptr) return absl::OutOfRangeError(Text(given, " holds ", what));
    std::string message = Text(node->op->role == Role::kConstant ? "holds " : "turns finite inputs into ", what);
    if (const std::string_view forward = ForwardNodeName(node->name); !forward.empty()) {
      message += Text(", in the derivative of ", Quoted(forward));
    }
    absl::Status error = NodeError(*node, {}, absl::OutOfRangeError(message));
    for (const Enclosure& enclosure : std::views::reverse(path)) error = WithContext(error, enclosure.ToString());
    return error;
  }
};

void NumericsTracker::NoteFeed(const std::string& name, const Value& value) {
  if (!value.variable()) NoteGiven(value, "feed", name);
}

absl::Status NumericsTracker::RunNode(const Node& node, absl::Span<const Enclosure> path, absl::Span<Value> inputs,
                                      Values& outputs) {
  const Values shared(inputs.begin(), inputs.end());
  Values before = shared;
  for (Value& input : before) {
    if (!input.variable()) continue;
    LG_ASSIGN_OR_RETURN(input, ReplaceFloatArrays(input, [](const Array& array) { return array; }));
    NoteGiven(input, "variable", input.variable()->name);
  }
  if (absl::Status status = Evaluate(node, inputs, context_.environment(), outputs); !status.ok()) {
    const absl::Status cause = Is(node, "CheckNumerics") ? Blame(before) : absl::OkStatus();
    return cause.ok() ? status : absl::Status(status.code(), Text(status.message(), "; the cause: ", cause.message()));
  }
  const std::vector<Array> results = FloatResults(node, shared, outputs);
  if (std::ranges::none_of(results, [&](const Array& result) { return IsNews(result); })) return absl::OkStatus();
  return NoteResults({.time = ++clock_, .node = &node, .path = {path.begin(), path.end()}}, before, results);
}

absl::Status NumericsTracker::Blame(absl::Span<const Value> results) const {
  const Origin* first = nullptr;
  for (const Array& array : FloatArraysIn(results)) {
    const auto entry = tracked_.find(AddressOf(array));
    if (entry == tracked_.end()) continue;
    for (const std::shared_ptr<const Origin>& origin : entry->second.origins) {
      if (origin && (first == nullptr || origin->order() < first->order())) first = origin.get();
    }
  }
  return first ? first->ToError() : absl::OkStatus();
}

bool NumericsTracker::IsNews(const Array& array) const {
  return !tracked_.contains(AddressOf(array)) && !AllFinite(array);
}

void NumericsTracker::NoteGiven(const Value& value, const char* kind, const std::string& name) {
  for (const Array& array : FloatArraysIn({value})) {
    if (IsNews(array)) Track(array, Origins(array.size()), {.given = Text("the ", kind, " ", Quoted(name))});
  }
}

absl::Status NumericsTracker::NoteResults(const Origin& own, const Values& inputs, const std::vector<Array>& results) {
  // The elements that are NaN are suspected before those that are infinite, as a NaN swallows an infinity: one that
  // is added to a mask of minus infinity is not the mask's fault.
  using Rank = std::pair<bool, Origin::Order>;
  const auto rank_of = [](const Tracked& input, size_t i) {
    return Rank(std::isinf(input.array.DoubleAt(static_cast<int64_t>(i))), input.origins[i]->order());
  };
  struct Suspect {
    std::shared_ptr<const Origin> origin;
    int32_t number = kNoSuspect;
  };
  std::map<Rank, Suspect> suspects;
  absl::flat_hash_map<Address, Suspects> numbered;
  for (const Array& array : FloatArraysIn(inputs)) {
    const auto entry = tracked_.find(AddressOf(array));
    if (entry == tracked_.end() || !numbered.try_emplace(entry->first, array.size(), kNoSuspect).second) continue;
    const Tracked& input = entry->second;
    for (size_t i = 0; i < input.origins.size(); ++i) {
      if (input.origins[i]) suspects[rank_of(input, i)].origin = input.origins[i];
    }
  }
  Origins by_number = {nullptr};
  for (auto& [rank, suspect] : suspects) {
    suspect.number = static_cast<int32_t>(by_number.size());
    by_number.push_back(suspect.origin);
  }
  for (auto& [address, numbers] : numbered) {
    const Tracked& input = tracked_.at(address);
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (input.origins[i]) numbers[i] = suspects.at(rank_of(input, i)).number;
    }
  }

  const auto suspects_of = [&](const Array& array) -> const Suspects* {
    const auto entry = numbered.find(AddressOf(array));
    return entry == numbered.end() ? nullptr : &entry->second;
  };
  const Evidence evidence{*own.node, inputs, suspects_of, static_cast<int32_t>(suspects.size()), results};
  LG_ASSIGN_OR_RETURN(const std::vector<Suspects> verdicts, Attribute(evidence, context_));
  for (size_t r = 0; r < results.size(); ++r) {
    if (!IsNews(results[r])) continue;
    Origins origins;
    origins.reserve(verdicts[r].size());
    for (int32_t number : verdicts[r]) origins.push_back(by_number[number]);
    Track(results[r], std::move(origins), own);
  }
  return absl::OkStatus();
}

// The elements that need an origin and have none get `otherwise`.
void NumericsTracker::Track(const Array& array, Origins origins, const Origin& otherwise) {
  std::array<std::shared_ptr<Origin>, 2> by_kind;
  for (int64_t i = 0; i < array.size(); ++i) {
    const double element = array.DoubleAt(i);
    if (std::isfinite(element)) {
      origins[i] = nullptr;
    } else if (origins[i] == nullptr) {
      std::shared_ptr<Origin>& origin = by_kind[std::isnan(element) ? 1 : 0];
      if (origin == nullptr) origin = std::make_shared<Origin>(otherwise);
      origin->is_nan = std::isnan(element);
      origins[i] = origin;
    }
  }
  tracked_[AddressOf(array)] = {array, std::move(origins)};
  element_count_ += array.size();
  if (element_count_ > 2 * live_element_count_ + kLeastGrowth) ForgetDeadArrays();
}

void NumericsTracker::ForgetDeadArrays() {
  absl::erase_if(tracked_, [](const auto& entry) { return entry.second.array.is_unique(); });
  element_count_ = 0;
  for (const auto& [address, tracked] : tracked_) element_count_ += tracked.array.size();
  live_element_count_ = element_count_;
}

}  // namespace loopgrad::internal
