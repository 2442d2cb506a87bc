// What `run` and `bench` share.

#ifndef TOOLS_RUNNER_H_
#define TOOLS_RUNNER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/session.h"
#include "tools/flags.h"

namespace loopgrad::internal::cli {

// A session with the feeds and fetches of a command line. Ctrl-C cancels its runs, and its errors name the graph's
// file.
class Runner {
 public:
  Runner(Graph graph, Feeds feeds, const Options& options);

  // Runs the --init nodes, if there are any.
  absl::Status Initialize();
  // Compiles what Fetch runs.
  absl::StatusOr<RunPlan> Prepare();
  // Computes the fetches.
  absl::StatusOr<std::vector<Tensor>> Fetch();
  // How long Session::Run took in the last Fetch.
  double seconds() const { return seconds_; }

 private:
  absl::StatusOr<std::vector<Tensor>> Run(const std::vector<std::string>& fetches,
                                          const std::vector<std::string>& targets);

  Options options_;
  Feeds feeds_;
  Session session_;
  double seconds_ = 0;
};

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_RUNNER_H_
