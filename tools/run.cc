// `loopgrad run`.

#include <utility>
#include <vector>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph_io.h"
#include "tools/commands.h"
#include "tools/feeds.h"
#include "tools/fetches.h"
#include "tools/runner.h"

namespace loopgrad::internal::cli {
namespace {

absl::Status Run(const Options& options, Outcome& outcome) {
  LG_RETURN_IF_ERROR(CheckFetchFiles(options));
  LG_ASSIGN_OR_RETURN(Graph graph, ReadGraphDef(options.graph_path, options.signature));
  LG_ASSIGN_OR_RETURN(Feeds feeds, ReadFeeds(graph, options.feeds));
  Runner& runner = outcome.Keep(Runner(std::move(graph), std::move(feeds), options));
  LG_RETURN_IF_ERROR(runner.Initialize());
  LG_ASSIGN_OR_RETURN(const std::vector<Tensor> values, runner.Fetch());
  if (!options.output.empty()) return WriteFetches(options, values);
  outcome.out = FetchesAsText(options, values);
  return absl::OkStatus();
}

}  // namespace

Command RunCommand() { return {"run", "Compute tensors, and print them or write them to files.", RunFlags(), Run}; }

}  // namespace loopgrad::internal::cli
