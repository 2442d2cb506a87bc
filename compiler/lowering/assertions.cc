// Machine code tests the condition, and the op's kernel only words the failure.

#include "loopgrad/compiler/lowering/assertions.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_replace.h"
#include "loopgrad/compiler/support/frame.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"

namespace loopgrad::internal::native {
namespace {

// One of the things that a failure prints: a constant, or a tensor whose first elements are among the details.
struct Printed {
  Value constant;
  DType dtype;
  Sizes shape;
  int64_t count;
};

absl::Status WordFailure(const Node& node, absl::Span<const Printed> data, const int64_t* details) {
  Values inputs = {Array::Scalar(kBool, 0)};
  for (const auto& [constant, dtype, shape, count] : data) {
    if (!constant.empty()) {
      inputs.push_back(constant);
      continue;
    }
    LG_ASSIGN_OR_RETURN(Array array, Array::Zeros(dtype, shape));
    for (int64_t i = 0; i < count; ++i, ++details) {
      const Array element = IsFloat(dtype) ? Array::Scalar(dtype, std::bit_cast<double>(*details))
                                           : Array::FromInts(dtype, {}, {*details});
      std::copy_n(element.raw(), element.bytes(), array.raw() + i * element.bytes());
    }
    inputs.emplace_back(std::move(array));
  }
  Values outputs;
  return Evaluate(*node.op, node.attrs, absl::MakeSpan(inputs), nullptr, outputs);
}

// Keeps what is to be printed in the details of a Check, as a worker cannot call the host. False if it does not fit.
bool TryCheck(Builder& b, const Node& node, ValueId holds, absl::Span<const Lowered> data) {
  Check check{holds};
  std::vector<Printed> printed;
  for (const Lowered& value : data) {
    if (const auto* box = std::get_if<Box>(&value)) {
      printed.push_back({b.program().storages[box->storage].constant});
      if (printed.back().constant.empty()) return false;
      continue;
    }
    const Dense* x = std::get_if<Dense>(&value);
    if (x == nullptr || !(*x)->is_small() || !KnownSizes((*x)->shape)) return false;
    const int64_t count = std::min((*x)->size().value(), std::max<int64_t>(node.attrs.Int("summarize"), 1));
    printed.push_back({{}, (*x)->dtype, *KnownSizes((*x)->shape), count});
    for (int64_t i = 0; i < count; ++i) {
      check.details.push_back(b.Cast((*x)->scalars[i], IsFloat((*x)->dtype) ? kFloat64 : kInt64));
    }
  }
  if (check.details.size() > kMaxDetails) return false;
  check.site = b.AddSite("assertion failed");
  b.root().sites[check.site].explain = [node, printed](const int64_t* details) {
    return WordFailure(node, printed, details);
  };
  b.Emit(std::move(check));
  return true;
}

// Code that stands alone has only fixed messages, and so gives the texts among the data.
std::string FixedMessage(const Builder& b, absl::Span<const Lowered> data) {
  std::string message = "assertion failed";
  for (const Lowered& value : data) {
    const auto* box = std::get_if<Box>(&value);
    if (const ForeignValue* text = box ? b.program().storages[box->storage].constant.foreign() : nullptr)
      message += Text(": ", Verbatim(text->text));
  }
  return message;
}

}  // namespace

std::string Verbatim(std::string_view text) { return absl::StrReplaceAll(Printable(text), {{"$", "$$"}}); }

void LowerAssert(Builder& b, const Node& node, Outputs inputs) {
  const ValueId holds = std::get<Dense>(inputs[0])->scalars[0];
  if (b.target().is_standalone) return b.Require(holds, FixedMessage(b, absl::MakeConstSpan(inputs).subspan(1)));
  if (b.is_worker() && TryCheck(b, node, holds, absl::MakeConstSpan(inputs).subspan(1))) return;
  Switch choice{.selector = holds, .branches = {{}, {}}, .last_is_cold = true};
  {
    const Builder::Inside inside(b, choice.branches[1].block, /*is_loop=*/false);
    // Copies that belong to this branch, so that they are put in memory only if it is taken.
    for (Lowered& input : inputs) {
      auto* x = std::get_if<Dense>(&input);
      if (x == nullptr) continue;
      *x = std::make_shared<DenseValue>(**x);
      (*x)->level = b.level();
    }
    CallKernel(b, node, inputs);
  }
  b.Emit(std::move(choice));
}

}  // namespace loopgrad::internal::native
