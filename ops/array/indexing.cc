#include "loopgrad/ops/array/indexing.h"

#include <vector>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// TensorFlow keeps each mask in an int32.
constexpr int kMaxSubscripts = 31;

absl::Status CheckIndex(const Tensor& index) {
  LG_RETURN_IF_ERROR(index.status());
  const Type type = TypeOf(index);
  if (IsInteger(type.dtype()) && type.rank() <= 0) return absl::OkStatus();
  return InvalidArgument("an index or a bound must be an integer scalar, but is ", type, "; Take gathers by a tensor");
}

// Scalars as a vector of `dtype`, which is at least as wide as each.
Tensor PackAs(Tensors scalars, DType dtype) {
  for (Tensor& scalar : scalars) {
    const Array* constant = ConstantOf(scalar);
    scalar = constant ? IntScalar(constant->IntAt(0), dtype) : CastTo(scalar, dtype);
  }
  return PackInts(scalars);
}

// The inputs and attributes of a StridedSlice, gathered one subscript at a time.
class SliceBuilder {
 public:
  // Sets a bit for the subscript that is added next.
  void Mark(std::string_view mask) { attrs_.Set(mask, Mask(mask) | int64_t{1} << begin_.size()); }

  void Add(const Operand& begin, const Operand& end, const Operand& stride) {
    begin_.push_back(begin.tensor());
    end_.push_back(end.tensor());
    strides_.push_back(stride.tensor());
  }

  Tensor Build(const Operand& x, const Tensor& values) const {
    DType dtype = kInt32;
    for (const Tensors* scalars : {&begin_, &end_, &strides_}) {
      for (const Tensor& scalar : *scalars) {
        if (const absl::Status status = CheckIndex(scalar); !status.ok()) return Fail(status);
        if (scalar.dtype() == kInt64) dtype = kInt64;
      }
    }
    const Tensor begin = PackAs(begin_, dtype);
    const Tensor end = PackAs(end_, dtype);
    const Tensor strides = PackAs(strides_, dtype);
    return values.defined() ? Op("TensorStridedSliceUpdate", {x, begin, end, strides, values}, attrs_)
                            : Op("StridedSlice", {x, begin, end, strides}, attrs_);
  }

 private:
  int64_t Mask(std::string_view mask) const { return attrs_.Find(mask) ? attrs_.Int(mask) : 0; }

  Tensors begin_;
  Tensors end_;
  Tensors strides_;
  Attrs attrs_;
};

}  // namespace
}  // namespace internal

Tensor Subscript::Apply(const Tensor& x, absl::Span<const Subscript> subscripts, const Tensor& values) {
  if (subscripts.size() > internal::kMaxSubscripts) {
    return internal::Fail(
        internal::InvalidArgument("a tensor takes at most ", internal::kMaxSubscripts, " subscripts"));
  }
  internal::SliceBuilder builder;
  for (const Subscript& subscript : subscripts) {
    if (subscript.index_) {
      builder.Mark("shrink_axis_mask");
      builder.Add(*subscript.index_, 0, 1);
    } else if (subscript.mark_ != kAll) {
      builder.Mark(subscript.mark_ == kNewAxis ? "new_axis_mask" : "ellipsis_mask");
      builder.Add(0, 0, 1);
    } else {
      const Slice& slice = subscript.slice_;
      if (!slice.start_) builder.Mark("begin_mask");
      if (!slice.stop_) builder.Mark("end_mask");
      builder.Add(slice.start_.value_or(0), slice.stop_.value_or(0), slice.step_);
    }
  }
  return builder.Build({x, subscripts.begin()->location_}, values);
}

Tensor Window(const Operand& x, const Operand& start, int64_t size, int axis) {
  using internal::Fail;
  using internal::InvalidArgument;
  const Tensor whole = x.tensor();
  const Tensor first = start.tensor();
  if (!whole.ok()) return Fail(whole.status());
  if (const absl::Status status = internal::CheckIndex(first); !status.ok()) return Fail(status);
  const int rank = internal::TypeOf(whole).rank();
  if (rank < 0) return Fail(InvalidArgument("a window needs a tensor of known rank; give it one with EnsureShape"));
  if (size < 0) return Fail(InvalidArgument("the size of a window, ", size, ", is negative"));
  const absl::StatusOr<int> along = internal::NormalizeAxis(axis, rank);
  if (!along.ok()) return Fail(along.status());
  internal::Tensors begin(rank, internal::IntScalar(0));
  begin[*along] = first;
  std::vector<int64_t> sizes(rank, -1);
  sizes[*along] = size;
  return internal::Op("Slice", {x, internal::PackAs(begin, first.dtype()), sizes});
}

}  // namespace loopgrad
