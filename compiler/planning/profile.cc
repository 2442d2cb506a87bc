#include "loopgrad/compiler/planning/profile.h"

#include <algorithm>
#include <utility>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/support/lane_calls.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

constexpr double kGuessedTrips = 16;
// A kernel of up to this many elements only moves a small tensor.
constexpr int64_t kMaxSmallKernel = 64;
// A gang is one function, whose time to compile and whose stack grow with its length.
constexpr int kMaxStatements = 16'000;
// About what the second-level cache and a share of the third hold.
constexpr int64_t kMaxFrameBytes = int64_t{8} << 20;

class Profiler {
 public:
  explicit Profiler(Program& gang) : gang_(gang) {}

  Profile Run() && {
    for (Statement& statement : gang_.body) Visit(statement, statement.As<Loop>() ? 1 / kGuessedTrips : 0);
    if (statements_ > kMaxStatements) Hinder("its body is too long");
    int64_t bytes = gang_.frame_bytes;
    for (StorageId buffer : gang_.growing) bytes += gang_.storages[buffer].bytes().typical() * gang_.lanes;
    if (bytes > kMaxFrameBytes) Hinder("a copy of its tensors for each lane would be too large");
    return std::move(profile_);
  }

 private:
  void Hinder(const std::string& obstacle) {
    if (profile_.obstacle.empty()) profile_.obstacle = obstacle;
  }

  bool IsUnbounded(ValueId bound) const {
    const Operation& operation = gang_.values[bound].operation;
    return operation.code == Opcode::kConstant && operation.immediate < 0;
  }

  void Visit(Statement& statement, double runs) {
    ++statements_;
    const auto visitor = Overloaded{
        [&](const Compute& compute) {
          profile_.small_work += runs * CostOf(gang_.values[compute.value].operation.code);
        },
        [&](const Kernel& kernel) {
          const int64_t size = ElementCount(kernel.shape).typical();
          (size > kMaxSmallKernel ? profile_.large_work : profile_.small_work) +=
              runs * static_cast<double>(size) * (CostOf(kernel.terms) + 1);
        },
        [&](const Product& product) {
          profile_.large_work += runs * WorkOf(product);
          Hinder("its matrix products are large enough for vectors of their own");
        },
        [&](const Factor& factor) {
          const int64_t order = factor.order;
          const int64_t columns = factor.columns;
          if (order * std::max(order, columns) <= kMaxGangSystem) return;
          profile_.large_work += runs * static_cast<double>(factor.count.typical() * order * order * (order + columns));
          Hinder("its systems of equations are too large");
        },
        [&](const Extern& call) {
          int64_t words = 0;
          for (const Extern::Buffer& buffer : call.buffers)
            words += std::min(buffer.size.most(), kMaxLaneCallWords + 1);
          if (words > kMaxLaneCallWords || std::ssize(call.buffers) > kMaxLaneCallBuffers)
            Hinder(Text("it hands too much to ", call.call.symbol));
        },
        [&](const Loop& loop) {
          profile_.widest_state = std::max(profile_.widest_state, static_cast<int>(loop.variables.size()));
        },
        [&](const Copy& copy) {
          if (!gang_.storages[copy.from.storage].is_private()) Hinder("it changes a copy of a list from outside");
        },
        [&](const Reserve& reserve) {
          if (reserve.bound != kNone && !IsUnbounded(reserve.bound)) Hinder("it has a list with a bound");
        },
        [&](const Draw& /*draw*/) {
          profile_.calls_host = true;
          Hinder("it draws from a stream of random numbers");
        },
        [&](const HostCall& call) {
          if (std::exchange(profile_.calls_host, true)) return;
          profile_.obstacle = call.kind == HostCall::Kind::kKernel
                                  ? Text(call.node->Describe(), " needs the interpreter")
                                  : "a shape in it depends on the data";
        },
        [](const auto&) {}};
    std::visit(visitor, std::as_const(statement.held));
    ForEachBlock(statement, [&](Block& block) {
      for (Statement& inner : block) Visit(inner, statement.As<Loop>() ? runs * kGuessedTrips : runs);
    });
  }

  Program& gang_;
  Profile profile_;
  int statements_ = 0;
};

}  // namespace

Profile ProfileOf(Program& gang) { return Profiler(gang).Run(); }

}  // namespace loopgrad::internal::native
