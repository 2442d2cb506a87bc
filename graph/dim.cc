#include "loopgrad/graph/dim.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>
#include <map>
#include <mutex>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/polynomial.h"

namespace loopgrad::internal {
namespace {

// `combine` on two Dims of which one is a formula.
template <typename Combine>
Dim OnFormulas(Dim a, Dim b, Combine combine) {
  if (!a.is_fixed() || !b.is_fixed()) return {};
  const std::optional<Polynomial> result = combine(a.polynomial(), b.polynomial());
  return result ? Dim(*result) : Dim();
}

}  // namespace

Dim::Dim(const Polynomial& formula) {
  if (const std::optional<int64_t> number = formula.number()) {
    *this = *number;
    return;
  }
  static std::mutex mutex;
  static auto* const kFormulas = new std::map<Polynomial, Formula>;
  const std::lock_guard lock(mutex);
  auto kept = kFormulas->find(formula);
  if (kept == kFormulas->end()) {
    const std::optional<Polynomial::Bounds> bounds = formula.FindBounds();
    if (!bounds) return;
    const int64_t typical = formula.At([](const RunTimeSize& size) { return size.typical; });
    kept = kFormulas->emplace(formula, Formula{nullptr, bounds->least, typical, bounds->most}).first;
    kept->second.polynomial = &kept->first;
  }
  symbol_ = -std::bit_cast<int64_t>(&kept->second);
}

Dim Dim::Fresh() {
  static std::atomic<int64_t> last = kKnown;
  Dim dim;
  dim.symbol_ = last.fetch_add(1, std::memory_order_relaxed) + 1;
  return dim;
}

const Dim::Formula& Dim::formula() const { return *std::bit_cast<const Formula*>(-symbol_); }

Polynomial Dim::polynomial() const { return known() ? Polynomial(value_) : *formula().polynomial; }

int64_t Dim::At(absl::Span<const int64_t> sizes) const {
  return known() ? value_ : formula().polynomial->At([&](const RunTimeSize& size) { return sizes[size.index]; });
}

int64_t Dim::least() const {
  if (!is_fixed()) return std::numeric_limits<int64_t>::min();
  return known() ? value_ : formula().least;
}

int64_t Dim::most() const {
  if (!is_fixed()) return std::numeric_limits<int64_t>::max();
  return known() ? value_ : formula().most;
}

std::string Dim::ToString() const {
  if (!is_fixed()) return "?";
  return known() ? std::to_string(value_)
                 : polynomial().ToString([](const RunTimeSize& size) { return Text("n", size.index); });
}

Dim operator+(Dim a, Dim b) {
  if (a == 0) return b;
  if (b == 0) return a;
  if (int64_t sum = 0; a.known() && b.known()) return __builtin_add_overflow(a.value(), b.value(), &sum) ? Dim() : sum;
  return OnFormulas(a, b, [](const Polynomial& x, const Polynomial& y) { return x.Plus(y); });
}

Dim operator-(Dim a, Dim b) {
  if (b == 0) return a;
  if (a.SameAs(b)) return 0;
  if (int64_t gap = 0; a.known() && b.known()) return __builtin_sub_overflow(a.value(), b.value(), &gap) ? Dim() : gap;
  return OnFormulas(a, b, [](const Polynomial& x, const Polynomial& y) { return x.Plus(y, -1); });
}

Dim operator*(Dim a, Dim b) {
  if (a == 1 || b == 0) return b;
  if (b == 1 || a == 0) return a;
  if (int64_t product = 0; a.known() && b.known()) {
    return __builtin_mul_overflow(a.value(), b.value(), &product) ? Dim() : product;
  }
  return OnFormulas(a, b, [](const Polynomial& x, const Polynomial& y) { return x.Times(y); });
}

Dim ExactQuotient(Dim a, Dim b) {
  if (b.least() <= 0) return {};
  if (a.known() && b.known()) return a.value() % b.value() == 0 ? a.value() / b.value() : Dim();
  return OnFormulas(a, b, [](const Polynomial& x, const Polynomial& y) { return x.Over(y); });
}

bool IsAtMost(Dim a, Dim b) { return a.is_fixed() && b.is_fixed() && (a.most() <= b.least() || (b - a).least() >= 0); }

Dim Smaller(Dim a, Dim b) {
  if (IsAtMost(a, b)) return a;
  return IsAtMost(b, a) ? b : Dim();
}

Dim Larger(Dim a, Dim b) {
  if (IsAtMost(a, b)) return b;
  return IsAtMost(b, a) ? a : Dim();
}

bool FitsInInt32(Dim dim) { return std::in_range<int32_t>(dim.least()) && std::in_range<int32_t>(dim.most()); }

std::optional<Dim> Merge(Dim a, Dim b) {
  if (a.Contradicts(b)) return std::nullopt;
  return b.is_fixed() || a == Dim() ? b : a;
}

std::optional<Sizes> KnownSizes(absl::Span<const Dim> dims) {
  Sizes sizes;
  for (Dim dim : dims) {
    if (!dim.known()) return std::nullopt;
    sizes.push_back(dim.value());
  }
  return sizes;
}

bool AreFixed(absl::Span<const Dim> dims) { return std::ranges::all_of(dims, &Dim::is_fixed); }

Dims ToDims(absl::Span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

Sizes SizesAt(absl::Span<const Dim> dims, absl::Span<const int64_t> sizes) {
  Sizes values;
  for (Dim dim : dims) values.push_back(dim.At(sizes));
  return values;
}

std::string DimsText(absl::Span<const Dim> dims) {
  std::string text;
  for (Dim dim : dims) text += Text(text.empty() ? "" : ",", dim);
  return Text("[", text, "]");
}

}  // namespace loopgrad::internal
