#include "tools/runner.h"

#include <utility>

#include "loopgrad/graph/errors.h"
#include "tools/interrupt.h"
#include "tools/progress.h"
#include "tools/stopwatch.h"

namespace loopgrad::internal::cli {

Runner::Runner(Graph graph, Feeds feeds, const Options& options)
    : options_(options), feeds_(std::move(feeds)), session_(std::move(graph), options.session) {}

absl::Status Runner::Initialize() {
  return options_.initializers.empty() ? absl::OkStatus() : Run({}, options_.initializers).status();
}

absl::StatusOr<RunPlan> Runner::Prepare() {
  absl::StatusOr<RunPlan> plan = session_.Prepare(feeds_, options_.fetches);
  if (!plan.ok()) return WithContext(plan.status(), options_.graph_path);
  return plan;
}

absl::StatusOr<std::vector<Tensor>> Runner::Fetch() { return Run(options_.fetches, {}); }

absl::StatusOr<std::vector<Tensor>> Runner::Run(const std::vector<std::string>& fetches,
                                                const std::vector<std::string>& targets) {
  absl::StatusOr<std::vector<Tensor>> values = [&] {
    const CancelOnInterrupt cancel(session_);
    const ShowOnProgressLine show(session_);
    const Stopwatch stopwatch;
    absl::StatusOr<std::vector<Tensor>> result = session_.Run(feeds_, fetches, targets);
    seconds_ = stopwatch.seconds();
    return result;
  }();
  if (!values.ok()) return WithContext(values.status(), options_.graph_path);
  LG_RETURN_IF_ERROR(CheckNotInterrupted());
  return values;
}

}  // namespace loopgrad::internal::cli
