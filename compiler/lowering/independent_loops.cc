// Nothing here depends on the number of threads, so neither do the bits of a total: the stretches follow from the
// number of trips, and their totals are joined in their order.

#include "loopgrad/compiler/lowering/independent_loops.h"

#include <algorithm>
#include <cmath>

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/control_flow.h"
#include "loopgrad/compiler/lowering/list_ops.h"
#include "loopgrad/compiler/planning/profile.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/transforms/loop_rewrites.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal::native {
namespace {

using Kind = Sharing::Kind;

// Work is in instructions. Starting the workers and joining their totals takes about as long as the first of these,
// and handing a stretch to another core, with the rows that it uses, as the second.
constexpr double kMinLoopWork = 1000;
constexpr double kMinStretchWork = 10'000;
// Inside another loop, a loop whose count is not known may be short each time.
constexpr double kGuessedInnerTrips = 4;
constexpr double kGuessedTrips = 4096;
// So many stretches keep the cores busy to the end, though some are slower than others.
constexpr int64_t kMaxStretches = 256;
constexpr int64_t kMinStretches = 4;
// Of the totals of all stretches, unless that leaves too few.
constexpr int64_t kMaxWaitingElements = int64_t{1} << 18;
// A stretch fills each lane's copy of a total, and joins them, in about this many instructions for each element.
constexpr double kWorkPerTotalElement = 8;
// A gang of large tensors takes so much longer for an instruction, as some lanes are idle and the cache holds less of
// them. Measured with AVX-512 on filters, networks, stencils and solves of orders from 9 to 64.
constexpr double kGangSlowness = 2;
// With fewer trips, a core for each is better than a lane.
constexpr int64_t kMinGangTrips = 4;

// What the ops of a loop's body make.
struct Census {
  int64_t singles = 0;
  int64_t doubles = 0;
  // The most trips that an independent loop in it is known to make.
  int64_t inner_trips = 0;

  void Add(const FuncGraph& graph) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      for (const Function& body : node.functions()) Add(*body);
      if (IsIndependentLoop(graph, node)) {
        const Dim trips = FixedTrips(node, graph.types(node.inputs));
        inner_trips = std::max(inner_trips, trips.is_fixed() ? trips.typical() : 0);
      }
      if (node.op->role != Role::kOrdinary || node.op->has(kMovesData) || node.outputs.empty()) continue;
      const Type& type = node.outputs[0];
      const int64_t size = IsDenseType(type) ? std::min<int64_t>(type.element_count().typical(), 64) : 0;
      if (type.is_float()) (type.dtype() == kFloat32 ? singles : doubles) += size;
    }
  }
};

class Parallelizer {
 public:
  Parallelizer(Builder& b, const FuncGraph& graph, const Node& loop, const Outputs& inputs, LowerTrip lower_trip)
      : b_(b), loop_(loop), inputs_(inputs), types_(graph.types(loop.inputs)), lower_trip_(lower_trip) {}

  // The error says why the loop runs trip by trip.
  absl::Status Plan(LoopPlacement& placement) {
    LG_ASSIGN_OR_RETURN(sharing_, FindIndependence(loop_, types_));
    trips_ = FixedTrips(loop_, types_);
    if (trips_.most() < 2) return Refusal("it has too few trips");
    for (int i = 0; i < std::ssize(sharing_); ++i) LG_RETURN_IF_ERROR(CheckVariable(i));
    LG_ASSIGN_OR_RETURN(trip_, TripOf(loop_, sharing_));
    Census census;
    census.Add(*trip_);

    // A gang is built in any case, for its profile.
    const Marks marks = Mark();
    const DType dtype = census.singles > census.doubles ? kFloat32 : kFloat64;
    Build(b_.target().lanes(dtype), dtype);
    const Profile profile = ProfileOf(*worker_);
    work_ = std::max(profile.work(), 1.0);
    placement.reason = WhyNoGang(profile, census);
    const auto rebuild = [&](int lanes) {
      if (lanes == worker_->lanes) return;
      Rewind(marks);
      Build(lanes, dtype);
    };
    const int lanes = worker_->lanes;
    const int vectors = VectorsFor(profile);
    if (placement.reason.empty() && HasLargeTensors(profile)) {
      rebuild(1);
      if (ProfileOf(*worker_).work() < kGangSlowness * work_ / lanes)
        placement.reason = "its tensors are large enough for vectors of their own";
    }
    if (placement.reason.empty()) {
      placement.lanes = vectors * lanes;
      rebuild(placement.lanes);
    } else if (profile.calls_host || ExpectedTrips() * work_ < 2 * StretchWork()) {
      Rewind(marks);
      return Refusal(placement.reason);
    } else {
      rebuild(1);
    }
    placement.shares_cores = b_.target().threads > 1 && trips_.most() > worker_->lanes * MinGangs();
    return absl::OkStatus();
  }

  Outputs Emit() {
    const ValueId count = CountTrips(b_, loop_, inputs_);
    const ValueId gangs =
        b_.Apply(Opcode::kMax,
                 {DividedUp(DividedUp(count, b_.Int(worker_->lanes)), b_.Int(MaxStretches())), b_.Int(MinGangs())});
    const ValueId length = b_.Apply(Opcode::kMul, {gangs, b_.Int(worker_->lanes)});
    const ValueId stretches = DividedUp(count, length);
    Parallel parallel{.worker = worker_, .count = count, .length = length, .name = name_, .site = b_.AddSite()};
    Outputs outputs = inputs_;
    for (int i = 0; i < std::ssize(sharing_); ++i)
      Connect(i, b_.KnownInt(stretches).value_or(MaxStretches()), parallel, outputs[i]);
    b_.Emit(parallel);

    auto output = parallel.outputs.begin();
    std::vector<Address> partials(sharing_.size());
    for (int i = 0; i < std::ssize(sharing_); ++i) {
      if (sharing_[i].kind == Kind::kCounter) outputs[i] = FromScalar(b_, CounterAfter(b_, loop_, i, inputs_, count));
      if (sharing_[i].kind == Kind::kTotal) partials[i] = output++->address;
      if (sharing_[i].kind != Kind::kRows) continue;
      const Address rows = output++->address;
      if (const auto* x = std::get_if<Dense>(&inputs_[i])) outputs[i] = FromMemory(b_, (*x)->dtype, (*x)->shape, rows);
    }
    JoinTotals(partials, stretches, outputs);
    return outputs;
  }

 private:
  // How much a worker that is thrown away has added to the outermost program.
  struct Marks {
    size_t sites;
    size_t loop_names;
  };

  static absl::Status Refusal(const std::string& why) { return absl::FailedPreconditionError(why); }

  Marks Mark() const { return {b_.root().sites.size(), b_.root().loop_names.size()}; }

  void Rewind(const Marks& marks) {
    b_.root().sites.resize(marks.sites);
    b_.root().loop_names.resize(marks.loop_names);
    worker_ = nullptr;
  }

  void Build(int lanes, DType dtype) {
    name_ = b_.AddLoopName(loop_.Describe());
    worker_ = BuildWorker(b_, {loop_, sharing_, inputs_, trip_, std::min(trips_.most(), kMaxElements)}, lanes, dtype,
                          name_, lower_trip_);
  }

  bool GoesThroughAllRows(int i) const {
    return GoesThroughRows(loop_, types_, sharing_[i].index, RowCountOf(loop_.outputs[i]));
  }

  absl::Status CheckVariable(int i) const {
    const FuncGraph& body = *WhileOp(loop_).body();
    const std::string variable = Text("its variable ", Quoted(body.node(body.arguments()[i]).name));
    const Sharing& sharing = sharing_[i];
    const auto* box = std::get_if<Box>(&inputs_[i]);
    const auto* x = std::get_if<Dense>(&inputs_[i]);
    const bool is_carried = sharing.kind == Kind::kRows || sharing.kind == Kind::kTotal;
    if (box && (sharing.kind != Kind::kInvariant || b_.program().storages[box->storage].constant.empty())) {
      return Refusal(Text(variable, " is no tensor or list of a fixed shape"));
    }
    if (is_carried && x && (!IsDenseType(loop_.outputs[i]) || (*x)->size() == 0)) {
      return Refusal(Text(variable, " is empty, or changes its shape"));
    }
    if (sharing.kind != Kind::kRows) return absl::OkStatus();
    if (sharing.is_sparse) return Refusal(Text(variable, " has long rows, of which a trip uses little"));
    if (!sharing.is_always_used && !GoesThroughAllRows(i))
      return Refusal(Text(variable, " may have no row for some trips"));
    return absl::OkStatus();
  }

  static bool HasLargeTensors(const Profile& gang) {
    return gang.large_work > 2 * gang.small_work && gang.large_work > kMinLoopWork;
  }

  // Vectors side by side hide the latency of each other's instructions, as long as their state is not all on the stack.
  int VectorsFor(const Profile& profile) const {
    const bool has_trips = ExpectedTrips() >= 4 * worker_->lanes;
    return has_trips && !HasLargeTensors(profile) && profile.widest_state <= b_.target().vector_registers ? 2 : 1;
  }

  double ExpectedTrips() const {
    return trips_.is_fixed() ? static_cast<double>(trips_.typical())
                             : (b_.in_loop() ? kGuessedInnerTrips : kGuessedTrips);
  }

  Dim TotalElements() const {
    Dim elements = 0;
    for (size_t i = 0; i < sharing_.size(); ++i) {
      if (sharing_[i].kind == Kind::kTotal) elements += std::get<Dense>(inputs_[i])->size();
    }
    return elements;
  }

  // The least that repays a stretch of its own.
  double StretchWork() const {
    return std::max(kMinStretchWork, 4 * kWorkPerTotalElement * static_cast<double>(TotalElements().typical()));
  }

  int64_t MinGangs() const { return static_cast<int64_t>(std::ceil(StretchWork() / work_)); }

  int64_t MaxStretches() const {
    return std::clamp(kMaxWaitingElements / std::max<int64_t>(TotalElements().most(), 1), kMinStretches, kMaxStretches);
  }

  std::string WhyNoGang(const Profile& profile, const Census& census) const {
    const int lanes = worker_->lanes;
    const double trips = ExpectedTrips();
    if (!profile.obstacle.empty()) return profile.obstacle;
    if (trips * work_ < kMinLoopWork) return "it has too little work";
    if (trips < kMinGangTrips) return "it has too few trips";
    if (trips < 4 * lanes && static_cast<double>(census.inner_trips) > 4 * trips)
      return "a loop inside it has more trips";
    if (trips * work_ < lanes * kWorkPerTotalElement * static_cast<double>(TotalElements().typical()) / 2) {
      return "its totals are too large for each lane to have its own";
    }
    return "";
  }

  ValueId DividedUp(ValueId dividend, ValueId divisor) const {
    const ValueId raised = b_.Apply(Opcode::kAdd, {dividend, b_.Apply(Opcode::kSub, {divisor, b_.Int(1)})});
    return b_.Apply(Opcode::kDiv, {raised, divisor});
  }

  bool IsRead(int i) const {
    for (NodeId id = 0; id < trip_->size(); ++id) {
      if (std::ranges::count(trip_->node(id).inputs, trip_->argument(i)) > 0) return true;
    }
    return false;
  }

  // Gives the statement what the worker takes for variable i, in the order of BuildWorker.
  void Connect(int i, int64_t stretches, Parallel& parallel, Lowered& output) const {
    const Kind kind = sharing_[i].kind;
    const auto* x = std::get_if<Dense>(&inputs_[i]);
    auto* list = std::get_if<RawList>(&output);
    if (kind == Kind::kTotal) {
      parallel.outputs.push_back({b_.NewBuffer((*x)->dtype, stretches * (*x)->size()), /*defines=*/true});
    } else if (kind == Kind::kRows && list != nullptr) {
      *list = MutableCopy(b_, *list);
      parallel.outputs.push_back({{list->storage}, /*defines=*/false});
    } else if (kind == Kind::kRows) {
      const bool is_new = GoesThroughAllRows(i) && !IsRead(i);
      parallel.outputs.push_back({is_new ? b_.NewBuffer((*x)->dtype, (*x)->size()) : MutableCopy(b_, *x), is_new});
    } else if (IsPassed(b_, inputs_[i])) {
      parallel.inputs.push_back(list ? Address{list->storage} : ContiguousAddressOf(b_, *x));
    }
    if (list != nullptr) parallel.inputs.push_back(MutableCopy(b_, FromScalar(b_, list->length)));
  }

  void JoinTotals(const std::vector<Address>& partials, ValueId stretches, Outputs& outputs) const {
    std::vector<int> totals;
    Count count{.b = b_, .begin = b_.Int(0), .end = stretches};
    for (int i = 0; i < std::ssize(sharing_); ++i) {
      if (sharing_[i].kind != Kind::kTotal) continue;
      totals.push_back(i);
      count.initial.push_back(inputs_[i]);
    }
    if (totals.empty()) return;
    const Outputs joint = LowerCount(count, [&](ValueId stretch, Outputs state) {
      for (size_t k = 0; k < totals.size(); ++k) {
        const Dense total = std::get<Dense>(state[k]);
        const View place = DenseView(b_.Advance(partials[totals[k]], stretch, total->size()), total->shape);
        state[k] = Map(b_, CombinerOf(sharing_[totals[k]]), {total, Snapshot(b_, total->dtype, total->shape, place)});
      }
      return state;
    });
    for (size_t k = 0; k < totals.size(); ++k) outputs[totals[k]] = joint[k];
  }

  Builder& b_;
  const Node& loop_;
  const Outputs& inputs_;
  std::vector<Type> types_;
  LowerTrip lower_trip_;
  std::vector<Sharing> sharing_;
  Dim trips_;
  Function trip_;
  std::shared_ptr<Program> worker_;
  int name_ = kNone;
  double work_ = 1;  // Of one trip.
};

}  // namespace

std::optional<Outputs> LowerIndependentLoop(Builder& b, const FuncGraph& graph, const Node& loop, const Outputs& inputs,
                                            LowerTrip lower_trip, std::vector<LoopPlacement>& placements) {
  const size_t position = placements.size();
  placements.emplace_back();
  LoopPlacement placement{loop.name};
  Parallelizer parallelizer(b, graph, loop, inputs, lower_trip);
  const absl::Status planned = parallelizer.Plan(placement);
  if (!planned.ok()) placement.reason = std::string(planned.message());
  // The loops inside a gang are not independent ones of their own.
  if (placement.lanes > 1 || !planned.ok()) placements.resize(position + 1);
  placements[position] = std::move(placement);
  return planned.ok() ? std::optional(parallelizer.Emit()) : std::nullopt;
}

}  // namespace loopgrad::internal::native
