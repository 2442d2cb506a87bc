// What a call of a HostFunction costs: a loop of scalar calls against the same loop with the op.

#include "benchmarks/forms/timing.h"

namespace loopgrad::benchmarks {
namespace {

// With so many trips, milliseconds for the loop are nanoseconds for a trip.
constexpr int kTrips = 1'000'000;

std::function<void()> LoopOf(const TensorFunction& step) {
  const auto loop = [=](const Tensors& x) {
    return Tensors{For(0, kTrips, [&](const Tensor&, const Tensor& y) { return step(y); }, x[0])};
  };
  return Compiled(loop, {Constant(0.0)});
}

void TimeCalls(std::string_view title, const HostFunctionOptions& options) {
  const auto add_one = [](absl::Span<const double> x, absl::Span<double> y) {
    y[0] = x[0] + 1;
    return absl::OkStatus();
  };
  PrintRatio(title, LoopOf(HostFunction("AddOne", add_one, {Shape({})}, options)),
             LoopOf([](const Tensor& x) { return x + 1; }));
}

}  // namespace
}  // namespace loopgrad::benchmarks

int main() {
  loopgrad::benchmarks::TimeCalls("A million calls over the op, by default", {});
  loopgrad::benchmarks::TimeCalls("A million calls over the op, pure and thread-safe",
                                  {.is_pure = true, .is_thread_safe = true});
}
