// The static types of the IR.

#ifndef LOOPGRAD_GRAPH_TYPE_H_
#define LOOPGRAD_GRAPH_TYPE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/dim.h"
#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/graph/shape.h"

namespace loopgrad::internal {

// No tensor has more dimensions, or more elements, than these.
inline constexpr int kMaxRank = 254;
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

// The product of `sizes`, or an error if one is negative or the product is absurd.
absl::StatusOr<int64_t> CountElements(absl::Span<const int64_t> sizes);
// As in "[2,3]".
std::string ToString(absl::Span<const int64_t> sizes);

// A tensor, a list of a type, an optional or a resource, with as much as is known of it.
class Type {
 public:
  enum class Kind : uint8_t {
    kTensor,
    kList,
    kOptional,
    kVariant,  // A list or an optional, of anything.
    kResource,
    kForeign,  // Of a dtype that is only carried along, such as string, or of no known dtype.
  };

  // Integer and bool tensors up to this size carry their values.
  static constexpr int kMaxKnownValues = 64;

  // Of no known dtype.
  Type() = default;

  static Type Tensor(DType dtype, Dims dims);
  static Type Scalar(DType dtype) { return Tensor(dtype, {}); }
  // The widest type of any dtype: a tensor of unknown rank, any variant, any resource.
  static Type Any(DType dtype);
  // Like Any, but a tensor has `shape`.
  static Type OfShape(DType dtype, const Shape& shape);
  // A list in which nothing has been put, whose elements were declared as `element`.
  static Type UnfilledList(Type element, Dim length);
  static Type List(Type element, Dim length, bool declares_shape = false);
  static Type NoneOptional();
  static Type Optional(Type element);
  // The handle of the variable called `variable`, or of an unknown one if that is empty.
  static Type Resource(Type element, std::string variable);

  Kind kind() const { return kind_; }
  // As files give it: kVariant for lists and optionals.
  DType dtype() const { return dtype_; }
  bool is_tensor() const { return kind_ == Kind::kTensor; }
  bool is_list() const { return kind_ == Kind::kList; }
  bool is_optional() const { return kind_ == Kind::kOptional; }
  bool is_resource() const { return kind_ == Kind::kResource; }
  bool is_float() const { return IsFloat(dtype_); }
  bool is_inexact() const { return IsInexact(dtype_); }
  // Whether it may hold floats, and so may have a derivative.
  bool is_differentiable() const;

  // A tensor's shape.
  bool has_rank() const { return has_rank_; }
  int rank() const { return has_rank_ ? static_cast<int>(dims_.size()) : -1; }
  absl::Span<const Dim> dims() const { return has_rank_ ? absl::MakeConstSpan(dims_) : absl::Span<const Dim>(); }
  // Unknown if the rank is.
  Dim dim(int axis) const { return has_rank_ ? dims_[axis] : Dim(); }
  Dim element_count() const;
  Shape shape() const;
  // Whether it is a tensor whose every size is known.
  bool is_static() const;
  // The same, where a formula of run-time sizes counts too.
  bool is_fixed() const { return has_rank_ && AreFixed(dims_); }
  // The sizes of a static tensor.
  Sizes sizes() const;
  // Whether two tensors are sure to have one shape at run time.
  bool SameShape(const Type& other) const;
  // A tensor of this shape, symbols and all, with no known values.
  Type WithDType(DType dtype) const;

  // The elements of a small integer or bool tensor in row-major order, or null.
  const std::vector<Dim>* values() const;
  // The same, if every one is a number.
  std::optional<Sizes> known_values() const;
  // The same, if every one is fixed.
  std::optional<Dims> fixed_values() const;
  // This type with `values`, if it is small enough to carry them.
  Type WithValues(absl::Span<const Dim> values) const;
  Type WithoutValues() const { return is_tensor() ? WithDType(dtype_) : *this; }

  // What a list, optional or resource holds. Of no known dtype for any other type.
  const Type& element() const;
  // Whether anything may have been put in a list or optional.
  bool is_filled() const { return filled_; }
  // Whether a list was made with every size of its elements given.
  bool declares_shape() const { return declares_shape_; }
  // A list's length.
  Dim length() const { return is_list() ? dims_[0] : Dim(); }
  // The name of a resource's variable; empty if it may be any.
  const std::string& variable() const;

  // This type with `f` applied to every Dim in it, at any depth. An unknown rank counts as one Dim.
  Type MapDims(absl::FunctionRef<Dim(Dim)> f) const;
  // A tensor type in which every unknown size has a symbol; other types as they are.
  Type WithSymbols() const;
  // This type with every symbol forgotten.
  Type WithoutSymbols() const;

  // As in "f32[8,?]" or "list<f64[]>".
  std::string ToString() const;

  friend bool operator==(const Type& a, const Type& b);

 private:
  struct Details;

  Type(Kind kind, DType dtype) : kind_(kind), dtype_(dtype) {}
  static Type Container(Kind kind, Type element, bool filled);

  Kind kind_ = Kind::kForeign;
  bool has_rank_ = false;
  bool filled_ = true;
  bool declares_shape_ = false;
  DType dtype_ = kNoDType;
  Dims dims_;  // A tensor's sizes, or one Dim that stands for its whole shape, or a list's length.
  std::shared_ptr<const Details> details_;
};

using Types = absl::InlinedVector<Type, 1>;
using DTypes = absl::InlinedVector<DType, 4>;

DTypes DTypesOf(absl::Span<const Type> types);

// The narrowest type that admits both, which must have one dtype.
Type Join(const Type& a, const Type& b);
// What is known of a tensor that has both types, or nothing if none can. Of other kinds, `a` if the dtypes agree.
std::optional<Type> Merge(const Type& a, const Type& b);
// The shape that NumPy's rules give, with `a`'s dtype.
absl::StatusOr<Type> Broadcast(const Type& a, const Type& b);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_TYPE_H_
