#include "loopgrad/graph/type.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {

absl::StatusOr<int64_t> CountElements(absl::Span<const int64_t> sizes) {
  if (sizes.size() > kMaxRank) return InvalidArgument("a shape of ", sizes.size(), " dimensions is too long");
  // Zeros are skipped, so that every partial product of an accepted shape fits too.
  int64_t count = 1;
  bool empty = false;
  for (int64_t size : sizes) {
    if (size < 0) return InvalidArgument("the shape ", ToString(sizes), " has a negative size");
    empty |= size == 0;
    if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > kMaxElements)) {
      return InvalidArgument("the shape ", ToString(sizes), " has too many elements");
    }
  }
  return empty ? 0 : count;
}

std::string ToString(absl::Span<const int64_t> sizes) { return Text("[", absl::StrJoin(sizes, ","), "]"); }

struct Type::Details {
  std::vector<Dim> values;
  Type element;
  std::string variable;

  friend bool operator==(const Details&, const Details&) = default;
};

Type Type::Tensor(DType dtype, Dims dims) {
  Type type(Kind::kTensor, dtype);
  type.has_rank_ = true;
  type.dims_ = std::move(dims);
  return type;
}

Type Type::Any(DType dtype) {
  if (dtype == kVariant) return {Kind::kVariant, dtype};
  if (dtype == kResource) return Resource(Type(), "");
  if (!IsDense(dtype)) return {Kind::kForeign, dtype};
  Type type(Kind::kTensor, dtype);
  type.dims_ = {Dim()};
  return type;
}

Type Type::OfShape(DType dtype, const Shape& shape) {
  if (!IsDense(dtype) || !shape.has_rank()) return Any(dtype);
  Dims dims;
  for (int64_t size : shape.dims()) dims.push_back(size == kUnknownDim ? Dim() : Dim(size));
  return Tensor(dtype, std::move(dims));
}

Type Type::Container(Kind kind, Type element, bool filled) {
  Type type(kind, kVariant);
  type.filled_ = filled;
  type.details_ = std::make_shared<Details>(Details{.element = std::move(element)});
  return type;
}

Type Type::UnfilledList(Type element, Dim length) {
  element = element.WithoutValues();
  const bool declares_shape = element.is_fixed();
  Type type = List(std::move(element), length, declares_shape);
  type.filled_ = false;
  return type;
}

Type Type::List(Type element, Dim length, bool declares_shape) {
  Type type = Container(Kind::kList, std::move(element), /*filled=*/true);
  type.declares_shape_ = declares_shape;
  type.dims_ = {length};
  return type;
}

Type Type::NoneOptional() { return Container(Kind::kOptional, Type(), /*filled=*/false); }

Type Type::Optional(Type element) {
  element = element.WithoutValues();
  return Container(Kind::kOptional, std::move(element), /*filled=*/true);
}

Type Type::Resource(Type element, std::string variable) {
  Type type(Kind::kResource, kResource);
  type.details_ = std::make_shared<Details>(Details{.element = std::move(element), .variable = std::move(variable)});
  return type;
}

bool Type::is_differentiable() const {
  switch (kind_) {
    case Kind::kTensor:
      return is_inexact();
    case Kind::kForeign:
      return dtype_ != kString;
    case Kind::kVariant:
      return true;
    default:
      return element().is_differentiable();
  }
}

Dim Type::element_count() const {
  if (!has_rank_) return {};
  Dim count = 1;
  for (Dim dim : dims_) count = count * dim;
  return count;
}

Shape Type::shape() const {
  if (!has_rank_) return Shape::UnknownRank();
  std::vector<int64_t> sizes;
  for (Dim dim : dims_) sizes.push_back(dim.known() ? dim.value() : kUnknownDim);
  return sizes;
}

bool Type::is_static() const { return has_rank_ && std::ranges::all_of(dims_, &Dim::known); }

Sizes Type::sizes() const {
  Sizes sizes;
  for (Dim dim : dims()) sizes.push_back(dim.value());
  return sizes;
}

bool Type::SameShape(const Type& other) const {
  return is_tensor() && other.is_tensor() && has_rank_ == other.has_rank_ &&
         std::ranges::equal(dims_, other.dims_, &Dim::SameAs);
}

Type Type::WithDType(DType dtype) const {
  if (!is_tensor() || !IsDense(dtype)) return Any(dtype);
  Type type(Kind::kTensor, dtype);
  type.has_rank_ = has_rank_;
  type.dims_ = dims_;
  return type;
}

const std::vector<Dim>* Type::values() const { return is_tensor() && details_ ? &details_->values : nullptr; }

std::optional<Sizes> Type::known_values() const {
  if (values()) return KnownSizes(*values());
  if (is_static() && CarriesValues(dtype_) && element_count() == 0) return Sizes();
  return std::nullopt;
}

std::optional<Dims> Type::fixed_values() const {
  if (values() && AreFixed(*values())) return Dims(values()->begin(), values()->end());
  return known_values() ? std::optional(Dims()) : std::nullopt;
}

Type Type::WithValues(absl::Span<const Dim> values) const {
  Type type = WithoutValues();
  const bool informative = std::ranges::any_of(values, [](Dim dim) { return dim != Dim(); });
  if (informative && CarriesValues(dtype_) && is_static() && values.size() <= kMaxKnownValues &&
      element_count() == std::ssize(values)) {
    type.details_ = std::make_shared<Details>(Details{.values = {values.begin(), values.end()}});
  }
  return type;
}

const Type& Type::element() const {
  static const Type* const kUnknown = new Type;
  return details_ ? details_->element : *kUnknown;
}

const std::string& Type::variable() const {
  static const std::string* const kNone = new std::string;
  return details_ ? details_->variable : *kNone;
}

Type Type::MapDims(absl::FunctionRef<Dim(Dim)> f) const {
  Type type = *this;
  for (Dim& dim : type.dims_) dim = f(dim);
  if (!details_) return type;
  Details details = *details_;
  for (Dim& dim : details.values) dim = f(dim);
  if (is_tensor()) return type.WithValues(details.values);
  details.element = details.element.MapDims(f);
  type.details_ = std::make_shared<Details>(std::move(details));
  return type;
}

Type Type::WithSymbols() const {
  Type type = *this;
  if (is_tensor()) {
    for (Dim& dim : type.dims_) dim = dim == Dim() ? Dim::Fresh() : dim;
  }
  return type;
}

Type Type::WithoutSymbols() const {
  return MapDims([](Dim dim) { return dim.is_symbol() ? Dim() : dim; });
}

std::string Type::ToString() const {
  switch (kind_) {
    case Kind::kTensor:
      return ShortName(dtype_) + (is_fixed() ? DimsText(dims_) : shape().ToString());
    case Kind::kList:
      return Text("list<", element(), ">");
    case Kind::kOptional:
      return filled_ ? Text("optional<", element(), ">") : "none";
    case Kind::kResource:
      return element().is_tensor() ? Text("resource<", element(), ">") : "resource";
    default:
      return ShortName(dtype_);
  }
}

bool operator==(const Type& a, const Type& b) {
  return a.kind_ == b.kind_ && a.dtype_ == b.dtype_ && a.has_rank_ == b.has_rank_ && a.filled_ == b.filled_ &&
         a.declares_shape_ == b.declares_shape_ && a.dims_ == b.dims_ &&
         (a.details_ == b.details_ || (a.details_ && b.details_ && *a.details_ == *b.details_));
}

namespace {

Dim JoinDim(Dim a, Dim b) { return a == b ? a : Dim(); }

Dims JoinDims(absl::Span<const Dim> a, absl::Span<const Dim> b) {
  Dims dims;
  for (size_t i = 0; i < a.size(); ++i) dims.push_back(JoinDim(a[i], b[i]));
  return dims;
}

Type JoinTensors(const Type& a, const Type& b) {
  if (!a.has_rank() || a.rank() != b.rank()) return Type::Any(a.dtype());
  Type joined = Type::Tensor(a.dtype(), JoinDims(a.dims(), b.dims()));
  return a.values() && b.values() && joined.is_static() ? joined.WithValues(JoinDims(*a.values(), *b.values()))
                                                        : joined;
}

Type JoinLists(const Type& a, const Type& b) {
  if (a.element().dtype() != b.element().dtype()) return Type::Any(kVariant);
  const Dim length = JoinDim(a.length(), b.length());
  const bool declares_shape = a.declares_shape() && b.declares_shape();
  if (a.is_filled() != b.is_filled() && Merge(a.element(), b.element())) {
    // Unset slots are zeros, so known values last only if there are none.
    const Type& element = (a.is_filled() ? a : b).element();
    return Type::List((a.is_filled() ? b : a).length() == 0 ? element : element.WithoutValues(), length,
                      declares_shape);
  }
  Type element = Join(a.element(), b.element());
  return a.is_filled() || b.is_filled() ? Type::List(element, length, declares_shape)
                                        : Type::UnfilledList(element, length);
}

// The size that `a` and `b` broadcast to, if they can.
std::optional<Dim> BroadcastDim(Dim a, Dim b) {
  if (a == 1) return b;
  if (b == 1 || a.SameAs(b)) return a;
  if (a.Contradicts(b)) return std::nullopt;
  if (a.known()) return a;
  return b.known() ? b : Dim();
}

}  // namespace

DTypes DTypesOf(absl::Span<const Type> types) {
  DTypes dtypes;
  for (const Type& type : types) dtypes.push_back(type.dtype());
  return dtypes;
}

Type Join(const Type& a, const Type& b) {
  if (a == b) return a;
  if (a.dtype() != b.dtype()) return {};
  if (a.kind() != b.kind()) return Type::Any(a.dtype());
  switch (a.kind()) {
    case Type::Kind::kTensor:
      return JoinTensors(a, b);
    case Type::Kind::kList:
      return JoinLists(a, b);
    case Type::Kind::kOptional:
      if (!a.is_filled() || !b.is_filled()) return a.is_filled() ? a : b;
      return Type::Optional(Join(a.element(), b.element()));
    case Type::Kind::kResource:
      return Type::Resource(Join(a.element(), b.element()), a.variable() == b.variable() ? a.variable() : "");
    default:
      return a;
  }
}

std::optional<Type> Merge(const Type& a, const Type& b) {
  if (a.dtype() != b.dtype()) return std::nullopt;
  if (!a.is_tensor() || !b.has_rank()) return a;
  if (!a.has_rank()) return b;
  if (a.rank() != b.rank()) return std::nullopt;
  Dims dims;
  for (int i = 0; i < a.rank(); ++i) {
    const std::optional<Dim> dim = Merge(a.dim(i), b.dim(i));
    if (!dim) return std::nullopt;
    dims.push_back(*dim);
  }
  return Type::Tensor(a.dtype(), std::move(dims));
}

absl::StatusOr<Type> Broadcast(const Type& a, const Type& b) {
  if (b.rank() == 0 || a.SameShape(b)) return a.WithoutValues();
  if (a.rank() == 0) return b.WithDType(a.dtype());
  if (!a.has_rank() || !b.has_rank()) return Type::Any(a.dtype());
  const int rank = std::max(a.rank(), b.rank());
  Dims dims;
  for (int back = rank; back > 0; --back) {
    const std::optional<Dim> dim =
        BroadcastDim(back <= a.rank() ? a.dim(a.rank() - back) : 1, back <= b.rank() ? b.dim(b.rank() - back) : 1);
    if (!dim) return InvalidArgument("the shapes ", a.shape(), " and ", b.shape(), " do not broadcast");
    dims.push_back(*dim);
  }
  return Type::Tensor(a.dtype(), std::move(dims));
}

}  // namespace loopgrad::internal
