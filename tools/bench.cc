// `loopgrad bench`.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph_io.h"
#include "tools/commands.h"
#include "tools/feeds.h"
#include "tools/fetches.h"
#include "tools/peak_memory.h"
#include "tools/runner.h"
#include "tools/stopwatch.h"

namespace loopgrad::internal::cli {
namespace {

struct Measurements {
  RunPlan plan;
  double compile_seconds = 0;
  double warmup_seconds = 0;
  std::vector<double> run_seconds;
  int64_t peak_rss_bytes = 0;
};

std::string AsJson(const Measurements& measured) {
  std::vector<std::string> runs;
  for (double seconds : measured.run_seconds) runs.push_back(absl::StrFormat("%.9f", seconds));
  std::vector<std::string> fallbacks;
  for (const auto& [node, op, in_loop] : measured.plan.fallbacks) {
    fallbacks.push_back(absl::StrFormat(R"({"node": %s, "op": %s, "in_loop": %s})", JsonString(node), JsonString(op),
                                        in_loop ? "true" : "false"));
  }
  std::vector<std::string> loops;
  for (const auto& [node, lanes, shares_cores, reason] : measured.plan.loops) {
    loops.push_back(absl::StrFormat(R"({"node": %s, "lanes": %d, "shares_cores": %s, "reason": %s})", JsonString(node),
                                    lanes, shares_cores ? "true" : "false", JsonString(reason)));
  }
  return absl::StrFormat(R"({"compile_seconds": %.9f, "warmup_seconds": %.9f, "run_seconds": [%s], )"
                         R"("peak_rss_bytes": %d, "engine": %s, "fallbacks": [%s], "loops": [%s]})"
                         "\n",
                         measured.compile_seconds, measured.warmup_seconds, absl::StrJoin(runs, ", "),
                         measured.peak_rss_bytes, JsonString(NameOf(measured.plan.engine)),
                         absl::StrJoin(fallbacks, ", "), absl::StrJoin(loops, ", "));
}

std::string TimeText(double seconds) {
  if (seconds >= 1) return absl::StrFormat("%.2f s", seconds);
  return seconds >= 1e-3 ? absl::StrFormat("%.2f ms", seconds * 1e3) : absl::StrFormat("%.2f us", seconds * 1e6);
}

std::string LoopText(const RunPlan::Loop& loop) {
  if (loop.lanes > 1) return Text("on ", loop.lanes, " lanes", loop.shares_cores ? " of each core" : " of one core");
  return Text(loop.shares_cores ? "on each core, but not on lanes: " : "trip by trip: ", Legible(loop.reason));
}

std::string AsText(const Measurements& measured) {
  std::vector<double> runs = measured.run_seconds;
  std::ranges::sort(runs);
  const double median = (runs[(runs.size() - 1) / 2] + runs[runs.size() / 2]) / 2;
  std::string text = Text("engine       ", NameOf(measured.plan.engine), "\n");
  text += Text("compile      ", TimeText(measured.compile_seconds), "\n");
  text += Text("warm-up      ", TimeText(measured.warmup_seconds), "\n");
  text += Text("run          ", TimeText(median), " (median of ", runs.size(), "; ", TimeText(runs.front()), " to ",
               TimeText(runs.back()), ")\n");
  text += absl::StrFormat("peak memory  %.1f MiB\n", static_cast<double>(measured.peak_rss_bytes) / (1 << 20));
  for (const RunPlan::Loop& loop : measured.plan.loops) {
    text += Text("loop         '", Legible(loop.node), "' runs ", LoopText(loop), "\n");
  }
  for (const auto& [node, op, in_loop] : measured.plan.fallbacks) {
    text += Text("interpreted  ", Legible(op), " '", Legible(node), "'", in_loop ? ", in a loop" : "", "\n");
  }
  return text;
}

// Warms up, times the runs, and returns the results of the last.
absl::StatusOr<std::vector<Tensor>> TimeRuns(Runner& runner, int count, Measurements& measured) {
  LG_ASSIGN_OR_RETURN(std::vector<Tensor> values, runner.Fetch());
  measured.warmup_seconds = runner.seconds();
  for (int i = 0; i < count; ++i) {
    values.clear();  // Or the peak would count two runs' results.
    LG_ASSIGN_OR_RETURN(values, runner.Fetch());
    measured.run_seconds.push_back(runner.seconds());
  }
  return values;
}

absl::Status Bench(const Options& options, Outcome& outcome) {
  LG_RETURN_IF_ERROR(CheckFetchFiles(options));
  Measurements measured;
  const Stopwatch loading;
  LG_ASSIGN_OR_RETURN(Graph graph, ReadGraphDef(options.graph_path, options.signature));
  measured.compile_seconds = loading.seconds();
  LG_ASSIGN_OR_RETURN(Feeds feeds, ReadFeeds(graph, options.feeds));

  const Stopwatch preparing;
  Runner& runner = outcome.Keep(Runner(std::move(graph), std::move(feeds), options));
  LG_RETURN_IF_ERROR(runner.Initialize());
  LG_RETURN_IF_ERROR(runner.Prepare().status());
  measured.compile_seconds += preparing.seconds();

  LG_ASSIGN_OR_RETURN(const std::vector<Tensor> values, TimeRuns(runner, options.repeat, measured));
  LG_ASSIGN_OR_RETURN(measured.plan, runner.Prepare());  // That of the last run, which may be native by now.
  measured.peak_rss_bytes = PeakResidentBytes();
  if (!options.output.empty()) LG_RETURN_IF_ERROR(WriteFetches(options, values));
  outcome.out = options.json ? AsJson(measured) : AsText(measured);
  return absl::OkStatus();
}

}  // namespace

Command BenchCommand() { return {"bench", "Time the compiling and the runs of a graph.", BenchFlags(), Bench}; }

}  // namespace loopgrad::internal::cli
