#include "loopgrad/compiler/planning/profile.h"

#include <algorithm>
#include <utility>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/kernel_costs.h"
#include "loopgrad/compiler/support/lane_calls.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

constexpr double kGuessedTrips = 16;
// A kernel of up to this many elements only moves a small tensor.
constexpr int64_t kMaxSmallKernel = 64;
// Off the lanes, a loop nest waits for the one before it, as long as so many instructions take.
constexpr double kLoopNestLatency = 60;
// A lane adds up the terms of a product one after another.
constexpr int64_t kMaxGangDepth = 2 * kMaxFloat32Chain;
// A gang is one function, whose time to compile and whose stack grow with its length.
constexpr int kMaxStatements = 16'000;
// About what the second-level cache and a share of the third hold.
constexpr int64_t kMaxFrameBytes = int64_t{8} << 20;

class Profiler {
 public:
  explicit Profiler(Program& worker) : worker_(worker) {}

  Profile Run() && {
    for (Statement& statement : worker_.body) Visit(statement, 1 / kGuessedTrips);
    if (statements_ > kMaxStatements) Hinder("its body is too long");
    int64_t bytes = worker_.frame_bytes;
    for (StorageId buffer : worker_.growing) bytes += worker_.storages[buffer].bytes().typical() * worker_.lanes;
    if (bytes > kMaxFrameBytes) Hinder("a copy of its tensors for each lane would be too large");
    return std::move(profile_);
  }

 private:
  void Hinder(const std::string& obstacle) {
    if (profile_.obstacle.empty()) profile_.obstacle = obstacle;
  }

  bool IsUnbounded(ValueId bound) const {
    const Operation& operation = worker_.values[bound].operation;
    return operation.code == Opcode::kConstant && operation.immediate < 0;
  }

  void AddWork(const Kernel& kernel, double runs) {
    const int64_t size = ElementCount(kernel.shape).typical();
    const double each =
        worker_.lanes > 1 ? CostOf(kernel.terms) + 1 : CostAlong(worker_.target, kernel, kernel.shape.size() - 1);
    (size > kMaxSmallKernel ? profile_.large_work : profile_.small_work) +=
        runs * (static_cast<double>(size) * each + (worker_.lanes > 1 ? 0 : kLoopNestLatency));
  }

  double InstructionsOf(const Product& product) const {
    if (worker_.lanes > 1) return WorkOf(product);
    const int lanes = worker_.target.lanes(product.dtype);
    const int64_t columns = product.columns.typical();
    const int64_t vectors = (columns + lanes - 1) / lanes;
    return WorkOf(product) * static_cast<double>(vectors) / static_cast<double>(columns) + kLoopNestLatency;
  }

  // Those of the library have no vectors to speak of.
  static double InstructionsOf(const Factor& factor) {
    return static_cast<double>(factor.count.typical() * factor.order * factor.order *
                               (factor.order + 3 * factor.columns));
  }

  void Visit(Statement& statement, double runs) {
    ++statements_;
    const auto visitor = Overloaded{
        [&](const Compute& compute) {
          profile_.small_work += runs * CostOf(worker_.values[compute.value].operation.code);
        },
        [&](const Kernel& kernel) { AddWork(kernel, runs); },
        [&](const Tiles& tiles) {
          for (const Kernel& kernel : tiles.kernels) AddWork(kernel, runs);
        },
        [&](const Product& product) {
          profile_.large_work += runs * InstructionsOf(product);
          if (product.depth.most() > kMaxGangDepth) Hinder("its matrix products have too many terms");
        },
        [&](const Factor& factor) {
          if (factor.order * std::max(factor.order, factor.columns) > kMaxSmallKernel)
            profile_.large_work += runs * InstructionsOf(factor);
        },
        [&](const Parallel& parallel) {
          profile_.large_work += runs * kGuessedTrips * ProfileOf(*parallel.worker).work() / parallel.worker->lanes;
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
          if (!worker_.storages[copy.from.storage].is_private()) Hinder("it changes a copy of a list from outside");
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

  Program& worker_;
  Profile profile_;
  int statements_ = 0;
};

}  // namespace

Profile ProfileOf(Program& worker) { return Profiler(worker).Run(); }

}  // namespace loopgrad::internal::native
