#include "loopgrad/graph/polynomial.h"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {

bool Polynomial::ByDegree::operator()(const Monomial& a, const Monomial& b) const {
  return a.size() == b.size() ? a < b : a.size() < b.size();
}

Polynomial::Polynomial(int64_t number) { Add({}, number, 1); }

std::optional<int64_t> Polynomial::number() const {
  if (terms_.empty()) return 0;
  const auto& [highest, coefficient] = *terms_.rbegin();
  return highest.empty() ? std::optional(coefficient) : std::nullopt;
}

bool Polynomial::Add(const Monomial& monomial, int64_t coefficient, int64_t times) {
  int64_t& sum = terms_[monomial];
  if (__builtin_mul_overflow(coefficient, times, &coefficient) || __builtin_add_overflow(sum, coefficient, &sum)) {
    return false;
  }
  if (sum == 0) terms_.erase(monomial);
  return true;
}

std::optional<Polynomial> Polynomial::Plus(const Polynomial& other, int64_t times) const {
  Polynomial sum = *this;
  for (const auto& [monomial, coefficient] : other.terms_) {
    if (!sum.Add(monomial, coefficient, times)) return std::nullopt;
  }
  return sum;
}

std::optional<Polynomial> Polynomial::Times(const Polynomial& other) const {
  Polynomial product(0);
  for (const auto& [left, coefficient] : terms_) {
    for (const auto& [right, times] : other.terms_) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both));
      if (!product.Add(both, coefficient, times)) return std::nullopt;
    }
  }
  return product;
}

// Long division, by the highest terms.
std::optional<Polynomial> Polynomial::Over(const Polynomial& divisor) const {
  if (divisor.terms_.empty()) return std::nullopt;
  const auto& [low, low_coefficient] = *divisor.terms_.rbegin();
  Polynomial quotient(0);
  for (std::optional<Polynomial> rest = *this; rest;) {
    if (rest->terms_.empty()) return quotient;
    const auto& [high, high_coefficient] = *rest->terms_.rbegin();
    if (low_coefficient <= 0 || high_coefficient % low_coefficient != 0 || !std::ranges::includes(high, low)) break;
    Monomial factors;
    std::ranges::set_difference(high, low, std::back_inserter(factors));
    quotient.Add(factors, high_coefficient / low_coefficient, 1);
    const std::optional<Polynomial> product = quotient.Times(divisor);
    rest = product ? Plus(*product, -1) : std::nullopt;
  }
  return std::nullopt;
}

int64_t Polynomial::At(absl::FunctionRef<int64_t(const RunTimeSize&)> size) const {
  uint64_t sum = 0;
  for (const auto& [monomial, coefficient] : terms_) {
    auto term = static_cast<uint64_t>(coefficient);
    for (const RunTimeSize& factor : monomial) term *= size(factor);
    sum += term;
  }
  return static_cast<int64_t>(sum);
}

std::optional<Polynomial> Polynomial::Shifted() const {
  std::optional<Polynomial> sum = Polynomial(0);
  for (const auto& [monomial, coefficient] : terms_) {
    std::optional<Polynomial> term = Polynomial(coefficient);
    for (const RunTimeSize& factor : monomial) {
      if (term) term = term->Times(*Polynomial(factor).Plus(Polynomial(factor.least)));
    }
    sum = sum && term ? sum->Plus(*term) : std::nullopt;
  }
  return sum;
}

// Once shifted, each term but the number lies between zero and its value for the greatest sizes.
std::optional<Polynomial::Bounds> Polynomial::FindBounds() const {
  const std::optional<Polynomial> shifted = Shifted();
  if (!shifted) return std::nullopt;
  Bounds bounds = {0, 0};
  bool overflows = false;
  for (const auto& [monomial, coefficient] : shifted->terms_) {
    int64_t term = coefficient;
    for (const RunTimeSize& factor : monomial)
      overflows |= __builtin_mul_overflow(term, factor.most - factor.least, &term);
    if (monomial.empty() || coefficient < 0) overflows |= __builtin_add_overflow(bounds.least, term, &bounds.least);
    if (monomial.empty() || coefficient > 0) overflows |= __builtin_add_overflow(bounds.most, term, &bounds.most);
  }
  return overflows ? std::nullopt : std::optional(bounds);
}

std::string Polynomial::ToString(absl::FunctionRef<std::string(const RunTimeSize&)> name) const {
  std::string text;
  for (const auto& [monomial, coefficient] : std::views::reverse(terms_)) {
    std::string product = coefficient == 1 && !monomial.empty() ? "" : Text(coefficient);
    for (const RunTimeSize& factor : monomial) product += Text(product.empty() ? "" : "*", name(factor));
    text += Text(text.empty() || coefficient < 0 ? "" : "+", product);
  }
  return text.empty() ? "0" : text;
}

}  // namespace loopgrad::internal
