// The time and peak memory of eager code. Each run of a case is a process of its own, timed on the processor.
// To compare with libtorch: LIBTORCH=<its prefix> bazel run //benchmarks:eager

#include <benchmark/benchmark.h>

#include <cmath>
#include <cstdio>
#include <optional>
#include <string>

namespace {

constexpr const char* kWithoutLlvm = "benchmarks/eager_work_without_llvm";
constexpr const char* kWithLlvm = "benchmarks/eager_work";
constexpr const char* kTorch = "benchmarks/eager_torch_work";

struct Case {
  const char* name;
  const char* program;
  int count;
  int ops_per_count = 1;
};

struct Measure {
  double seconds_per_op;
  double peak_bytes;
  double result;
};

std::optional<Measure> Run(const char* program, const Case& work, int64_t count) {
  const std::string command = std::string(program) + " " + work.name + " " + std::to_string(count);
  std::FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) return std::nullopt;
  Measure measure{};
  const int read = std::fscanf(pipe, "%lf %lf %lf", &measure.seconds_per_op, &measure.peak_bytes, &measure.result);
  if (pclose(pipe) != 0 || read != 3 || !std::isfinite(measure.result)) return std::nullopt;
  measure.seconds_per_op /= static_cast<double>(count * work.ops_per_count);
  return measure;
}

void MeasureAlone(benchmark::State& state, const Case& work) {
  while (state.KeepRunning()) {
    const std::optional<Measure> measure = Run(work.program, work, state.range());
    if (!measure) return state.SkipWithError("its program failed");
    state.SetIterationTime(measure->seconds_per_op);
    state.counters["peak_MB"] = measure->peak_bytes / 1e6;
  }
}

// The two take turns, so that both meet the same load.
void MeasureBesideTorch(benchmark::State& state, const Case& work) {
  double own_seconds = 0;
  double torch_seconds = 0;
  while (state.KeepRunning()) {
    const std::optional<Measure> own = Run(work.program, work, state.range());
    if (!own) return state.SkipWithError("its program failed");
    state.SetIterationTime(own->seconds_per_op);
    own_seconds += own->seconds_per_op;
    const std::optional<Measure> torch = Run(kTorch, work, state.range());
    if (!torch) continue;
    if (std::abs(own->result - torch->result) > 1e-9) return state.SkipWithError("libtorch has another result");
    torch_seconds += torch->seconds_per_op;
  }
  if (torch_seconds == 0) return state.SetLabel("libtorch did not run; set LIBTORCH to its prefix");
  state.counters["libtorch_ns"] = {torch_seconds * 1e9, benchmark::Counter::kAvgIterations};
  state.counters["times_faster"] = torch_seconds / own_seconds;
}

}  // namespace

int main(int argc, char** argv) {
  for (const Case& work : {Case{"tensors", kWithoutLlvm, 1'000'000}, Case{"variables", kWithoutLlvm, 100'000},
                           Case{"additions", kWithoutLlvm, 1'000'000}, Case{"gradients", kWithoutLlvm, 100'000},
                           Case{"dropped_steps", kWithoutLlvm, 1'000'000, 2}, Case{"functions", kWithLlvm, 1'000},
                           Case{"jit_calls", kWithLlvm, 100'000}, Case{"buffer_calls", kWithLlvm, 1'000'000}}) {
    benchmark::RegisterBenchmark(work.name, MeasureAlone, work)
        ->Arg(work.count)
        ->Arg(int64_t{10} * work.count)
        ->Iterations(1)
        ->UseManualTime();
  }
  for (const Case& work : {Case{"chain", kWithLlvm, 50'000, 3}, Case{"chain_gradient", kWithLlvm, 50'000, 3}}) {
    benchmark::RegisterBenchmark(work.name, MeasureBesideTorch, work)->Arg(work.count)->Iterations(5)->UseManualTime();
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  std::fputs("Time is per op. Ignore CPU, which is what starting a case costs.\n", stderr);
  benchmark::RunSpecifiedBenchmarks();
}
