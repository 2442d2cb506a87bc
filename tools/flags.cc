#include "tools/flags.h"

#include <cmath>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::cli {
namespace {

template <auto kField>
absl::Status SetText(const std::string& value, Options& options) {
  options.*kField = value;
  return absl::OkStatus();
}

template <auto kField>
absl::Status AddText(const std::string& value, Options& options) {
  (options.*kField).push_back(value);
  return absl::OkStatus();
}

absl::Status SetOutput(const std::string& value, Options& options) {
  options.output = value;
  return value.empty() ? InvalidArgument("a path") : absl::OkStatus();
}

absl::Status AddFeed(const std::string& value, Options& options) {
  const size_t equals = value.find('=');
  if (equals == std::string::npos && absl::EndsWithIgnoreCase(value, ".npz")) {
    options.feeds.push_back({"", value});
    return absl::OkStatus();
  }
  if (equals == 0 || equals == std::string::npos) return InvalidArgument("NAME=VALUE or an .npz archive");
  options.feeds.push_back({value.substr(0, equals), value.substr(equals + 1)});
  return absl::OkStatus();
}

bool IsSizeName(absl::string_view word) {
  return !word.empty() && absl::ascii_isalpha(word[0]) &&
         std::ranges::all_of(word, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

absl::Status AddInput(const std::string& value, Options& options) {
  const size_t equals = value.find('=');
  InputText& input = options.inputs.emplace_back(InputText{value.substr(0, equals)});
  if (equals == std::string::npos) return absl::OkStatus();
  input.sizes.emplace();
  if (equals + 1 == value.size()) return absl::OkStatus();
  for (const absl::string_view word : absl::StrSplit(value.substr(equals + 1), 'x')) {
    if (int64_t size = 0; absl::SimpleAtoi(word, &size) && size >= 0) {
      input.sizes->emplace_back(size);
    } else if (IsSizeName(word)) {
      input.sizes->emplace_back(std::string(word));
    } else {
      return InvalidArgument("NAME, or NAME=SIZES as in x=8x3 or x=nx3");
    }
  }
  return absl::OkStatus();
}

absl::Status ParseCount(const std::string& value, int least, int& count) {
  if (absl::SimpleAtoi(value, &count) && count >= least) return absl::OkStatus();
  return InvalidArgument("a whole number, at least ", least);
}

absl::Status SetEngine(const std::string& value, Options& options) {
  for (Engine engine : {Engine::kAuto, Engine::kNative, Engine::kInterpreter}) {
    options.session.engine = engine;
    if (value == NameOf(engine)) return absl::OkStatus();
  }
  return InvalidArgument("auto, native or interpreter");
}

absl::Status SetTape(const std::string& value, Options& options) {
  if (value != "fastest" && value != "smallest") return InvalidArgument("fastest or smallest");
  options.gradient.tape = value == "fastest" ? TapePolicy::kFastest : TapePolicy::kSmallest;
  return absl::OkStatus();
}

absl::Status SetTimeout(const std::string& value, Options& options) {
  double seconds = 0;
  if (!absl::SimpleAtod(value, &seconds) || !(seconds > 0)) return InvalidArgument("a positive number of seconds");
  options.session.timeout = absl::Seconds(seconds);
  return absl::OkStatus();
}

// The bytes in a unit such as "", "k", "MB" or "GiB", or zero if it is none.
double BytesIn(const std::string& unit) {
  const std::string lower = absl::AsciiStrToLower(unit);
  if (lower.empty() || lower == "b") return 1;
  const size_t power = std::string_view("kmgt").find(lower[0]);
  const std::string rest = lower.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) return 0;
  return std::pow(1024.0, power + 1);
}

absl::Status SetMemoryLimit(const std::string& value, Options& options) {
  constexpr double kMostBytes = 0x1p62;
  double count = 0;
  const char* unit = absl::from_chars(value.data(), value.data() + value.size(), count).ptr;
  const double bytes = count * BytesIn(unit);
  if (std::isnan(bytes) || bytes < 1 || bytes > kMostBytes) return InvalidArgument("a size such as 512M or 2G");
  options.session.memory_limit = static_cast<int64_t>(bytes);
  return absl::OkStatus();
}

absl::Status SetThreads(const std::string& value, Options& options) {
  return ParseCount(value, 0, options.session.threads);
}

absl::Status SetRepeat(const std::string& value, Options& options) { return ParseCount(value, 1, options.repeat); }

absl::Status SetCheckpoints(const std::string& value, Options& options) {
  return ParseCount(value, 0, options.gradient.checkpoints);
}

absl::Status SetJson(const std::string& /*value*/, Options& options) {
  options.json = true;
  return absl::OkStatus();
}

absl::Status SetCheckNumerics(const std::string& /*value*/, Options& options) {
  options.session.check_numerics = true;
  return absl::OkStatus();
}

absl::Status SetKeepSubnormals(const std::string& /*value*/, Options& options) {
  options.session.keep_subnormals = true;
  return absl::OkStatus();
}

absl::Status SetIgnoreCustomGradients(const std::string& /*value*/, Options& options) {
  options.gradient.ignore_custom_gradients = true;
  return absl::OkStatus();
}

constexpr Flag Required(Flag flag) {
  flag.required = true;
  return flag;
}

constexpr Flag Repeated(Flag flag) {
  flag.repeats = true;
  return flag;
}

constexpr Flag kJson{"--json", "", "print JSON", SetJson};
constexpr Flag kFetch = Required(Repeated({"--fetch", "NAME", "a tensor to compute", AddText<&Options::fetches>}));
constexpr Flag kOf = Required({"--of", "NAME", "the tensor to differentiate", SetText<&Options::of>});
constexpr Flag kWrt =
    Required(Repeated({"--wrt", "NAME", "a float tensor or a variable to differentiate by", AddText<&Options::wrt>}));
constexpr Flag kGraphOutput =
    Required({"-o", "OUT", "the graph to write: text if it ends in .pbtxt, else binary", SetOutput});
constexpr Flag kCheckpoints{"--checkpoints", "N", "keep at most N states per loop and recompute the rest",
                            SetCheckpoints};
constexpr Flag kTape{"--tape", "POLICY", "what backward loops are planned for: fastest (default) or smallest", SetTape};
constexpr Flag kKeepSubnormals{"--keep-subnormals", "", "do not treat subnormal numbers as zeros", SetKeepSubnormals};
constexpr Flag kIgnoreCustomGradients{"--ignore-custom-gradients", "",
                                      "use the forward ops where the file lacks a custom rule",
                                      SetIgnoreCustomGradients};

}  // namespace

Flag SignatureFlag() {
  return {"--signature", "NAME", "which signature of a SavedModel to use", SetText<&Options::signature>};
}

std::vector<Flag> RunFlags() {
  return {
      kFetch,
      Repeated({"--feed", "NAME=VALUE", "2.5, [[1,2],[3,4]], x.npy, x.npz:KEY, x.csv or x.csv:COLUMN; or x.npz alone",
                AddFeed}),
      Repeated({"--init", "NODE", "a node to run first, such as an initializer", AddText<&Options::initializers>}),
      {"--out", "PATH", "write each fetch to PATH/NAME.npy, with / and : as _, or all to an .npz", SetOutput},
      {"--engine", "ENGINE", "auto (default), native or interpreter", SetEngine},
      {"--threads", "N", "use at most N threads (default: one per core)", SetThreads},
      {"--timeout", "SECONDS", "fail a run that lasts longer", SetTimeout},
      {"--memory-limit", "BYTES", "fail a run whose values take more, as in 512M or 2G", SetMemoryLimit},
      {"--check-numerics", "", "name the origin of a NaN or an infinity in a fetch", SetCheckNumerics},
      kKeepSubnormals,
  };
}

std::vector<Flag> BenchFlags() {
  std::vector<Flag> flags = RunFlags();
  flags.insert(flags.end(), {{"--repeat", "N", "time N runs (default: 10)", SetRepeat}, kJson});
  return flags;
}

std::vector<Flag> GradFlags() {
  return {
      kOf,
      kWrt,
      kGraphOutput,
      {"--cotangent", "NAME", "weigh the elements of --of by this tensor", SetText<&Options::cotangent>},
      {"--prefix", "TEXT", "call each gradient TEXT and its --wrt (default: grad_)", SetText<&Options::prefix>},
      kCheckpoints,
      kTape,
      kIgnoreCustomGradients,
  };
}

std::vector<Flag> JvpFlags() {
  return {
      kOf,
      kWrt,
      Required(Repeated({"--tangent", "NAME", "the direction of the matching --wrt", AddText<&Options::tangents>})),
      kGraphOutput,
      {"--prefix", "TEXT", "call the result TEXT and its --of (default: jvp_)", SetText<&Options::prefix>},
      kIgnoreCustomGradients,
  };
}

std::vector<Flag> ExplainFlags() { return {kOf, kWrt, kCheckpoints, kTape, kIgnoreCustomGradients, kJson}; }

std::vector<Flag> CompileFlags() {
  return {
      kFetch,
      Repeated({"--input", "NAME[=SIZES]", "a tensor that the caller passes, with sizes such as 8x3, or nx3 for any n",
                AddInput}),
      Required({"-o", "PATH", "write PATH.o and PATH.h", SetOutput}),
      {"--name", "NAME", "the function's name (default: the last part of PATH)", SetText<&Options::function>},
      {"--cpu", "CPU", "generic (default), native, or a name of LLVM's such as x86-64-v3", SetText<&Options::cpu>},
      {"--threads", "N", "let one call use N threads (default: 1)", SetThreads},
      kKeepSubnormals,
  };
}

std::vector<Flag> ConvertFlags() { return {kGraphOutput}; }

std::vector<Flag> DotFlags() {
  return {{"-o", "OUT", "a picture to draw (.svg, .png or .pdf), or a file for the source (.dot or .gv)", SetOutput}};
}

std::string_view NameOf(Engine engine) {
  if (engine == Engine::kAuto) return "auto";
  return engine == Engine::kNative ? "native" : "interpreter";
}

}  // namespace loopgrad::internal::cli
