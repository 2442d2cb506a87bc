// The command: in this process where that will do, and as a program for signals and streams.

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "loopgrad/gradients/explanation.h"
#include "tests/formats/folder_test.h"
#include "tests/graph/text/cube.h"
#include "tools/command_line.h"

namespace loopgrad::internal::cli {
namespace {

using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

std::vector<std::string> Words(const std::string& line) { return absl::StrSplit(line, ' ', absl::SkipEmpty()); }

class CommandTest : public FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    Put("cube", kCube);
  }

  const std::filesystem::path models_ = std::filesystem::absolute("tests/models");

  // What a command that must succeed prints.
  static std::string Out(const std::string& line) {
    const Outcome outcome = RunCommandLine(Words(line));
    EXPECT_EQ(outcome.status, kDone) << line << "\n" << outcome.err;
    return outcome.out;
  }

  // The message of a command that must fail with `status`, print nothing and add no file.
  static std::string Refusal(const std::string& line, int status = kFailed) {
    const std::vector<std::string> before = Names();
    const Outcome outcome = RunCommandLine(Words(line));
    EXPECT_EQ(outcome.status, status) << line << "\n" << outcome.err;
    EXPECT_EQ(outcome.out, "") << line;
    EXPECT_THAT(Names(), testing::UnorderedElementsAreArray(before)) << line;
    return outcome.err;
  }
};

TEST_F(CommandTest, CompilesAheadOfTimeOrSaysWhyNot) {
  Put("g", R"(node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
              node { name: "2/y" op: "Sin" input: "x" }
              node { name: "psi" op: "Digamma" input: "x" })");
  EXPECT_THAT(Refusal("compile g --input x --fetch 2/y -o f"), HasSubstr("give its sizes"));
  EXPECT_THAT(Refusal("compile g --fetch 2/y -o f"), HasSubstr("'x'"));
  EXPECT_THAT(Refusal("compile g --input x=2,3 --fetch 2/y -o f", kWrongUsage), HasSubstr("8x3"));
  EXPECT_THAT(Refusal("compile g --input x=3 --fetch psi -o f"), HasSubstr("Digamma 'psi' cannot be compiled"));
  EXPECT_THAT(Refusal("compile g --input x=3 --fetch 2/y -o my-file"), HasSubstr("name of a C function"));
  for (const std::string name : {"sin", "exp", "memcpy", "free", "pthread_create"}) {
    EXPECT_THAT(Refusal("compile g --input x=3 --fetch 2/y -o f --name " + name), HasSubstr("shadow the C library"));
  }
  for (const std::string name : {"main", "double", "class", "__divti3", "LoopgradGrowList"}) {
    EXPECT_THAT(Refusal("compile g --input x=3 --fetch 2/y -o " + name), HasSubstr("reserves it"));
  }
  EXPECT_THAT(Refusal("compile g --input x=3 --fetch 2/y -o f --cpu i386"), HasSubstr("'i386'"));
  Out("compile g --input x=2x3 --fetch 2/y -o f");
  EXPECT_THAT(Get("f.h"), HasSubstr("const float* in_x /* [2,3] */,\n    float* out_2_y /* [2,3] */"));
  EXPECT_THAT(Get("f.o"), StartsWith("\177ELF"));
}

TEST_F(CommandTest, CompilesWithoutLinesOfLogging) {
  Put("g", R"(node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
              node { name: "text" op: "StringFormat" input: "x" }
              node { name: "line" op: "PrintV2" input: "text" }
              node { name: "shown" op: "Print" input: ["x", "x"] }
              node { name: "y" op: "Sin" input: ["shown", "^line"] })");
  const Outcome outcome = RunCommandLine(Words("compile g --input x=3 --fetch y -o f"));
  EXPECT_EQ(outcome.status, kDone);
  EXPECT_THAT(outcome.err, HasSubstr("lines of logging are left out"));
}

TEST_F(CommandTest, DescribesItself) {
  EXPECT_EQ(Out("--version"), "loopgrad 0.2.0\n");
  for (const std::string command : {"run", "grad", "jvp", "explain", "bench", "compile", "convert", "print", "dot"}) {
    EXPECT_THAT(Out("--help"), HasSubstr("\n  " + command + " "));
    EXPECT_THAT(Out(command + " --help"), StartsWith("usage: loopgrad " + command + " GRAPH"));
    EXPECT_EQ(Out("help " + command), Out(command + " cube -h"));
  }
}

TEST_F(CommandTest, NamesWrongUsage) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"", "no command"},
      {"walk cube", "no command 'walk'"},
      {"print", "needs a GRAPH"},
      {"print cube cube", "one GRAPH"},
      {"print cube --json", "no flag '--json'"},
      {"run cube", "needs --fetch"},
      {"run cube --out --fetch y", "--out needs"},
      {"run cube --fetch y --feed x", "--feed takes NAME=VALUE or an .npz archive, not 'x'"},
      {"run cube --fetch y --engine fast", "--engine takes"},
      {"run cube --fetch y --threads many", "--threads takes"},
      {"run cube --fetch y --timeout nan", "--timeout takes"},
      {"run cube --fetch y --memory-limit 12parsecs", "--memory-limit takes"},
      {"run cube --fetch y --memory-limit 1e30G", "--memory-limit takes"},
      {"bench cube --fetch y --repeat 0", "--repeat takes"},
      {"bench cube --fetch y --json=no", "takes no value"},
      {"grad cube --of y --of x --wrt x -o g", "--of is given twice"},
      {"grad cube --of y --wrt x", "needs -o"},
      {"explain cube --of y --wrt x --tape long", "--tape takes"},
      {"jvp cube --of y --wrt x --wrt x --tangent x -o g", "one --tangent for each --wrt"},
      {"dot cube -o cube.bmp", "-o takes"},
  };
  for (const auto& [line, words] : mistakes) EXPECT_THAT(Refusal(line, kWrongUsage), HasSubstr(words));
}

TEST_F(CommandTest, RunPrintsEachFetch) {
  EXPECT_EQ(Out("run --feed=x=[2,-0.5] --fetch y --fetch=loop:0 --memory-limit 1.5GiB --timeout 60 -- cube"),
            "y: f64[2] = [8, -0.125]\nloop:0: i64[] = 0\n");
}

TEST_F(CommandTest, RunFeedsTheFilesThatItWrites) {
  EXPECT_EQ(Out("run cube --feed x=[2,1] --fetch y:0 --fetch y:0 --out a=b/c"), "");
  EXPECT_EQ(Out("run cube --feed x=a=b/c/y_0.npy --fetch y"), "y: f64[2] = [512, 1]\n");
}

TEST_F(CommandTest, RunFeedsAndWritesArchives) {
  EXPECT_EQ(Out("run cube --feed x=[2,1] --fetch x --fetch n --out in.npz"), "");
  EXPECT_EQ(Out("run cube --feed in.npz --fetch y --out out.npz"), "");
  EXPECT_EQ(Out("run cube --feed x=out.npz:y --fetch y"), "y: f64[2] = [512, 1]\n");
  EXPECT_EQ(Out("run cube --feed in.npz --feed n=1 --fetch y"), "y: f64[2] = [4, 1]\n");
  EXPECT_EQ(Out("run cube --feed in.npz --fetch x:0 --fetch n --out typed.npz"), "");
  EXPECT_EQ(Out("run cube --feed typed.npz --fetch y"), "y: f64[2] = [8, 1]\n");
  EXPECT_THAT(Refusal("run cube --feed x=in.npz:z --fetch y"), HasSubstr("'n' or 'x'"));
}

TEST_F(CommandTest, RunFeedsColumnsOfTables) {
  Put("long.csv", "day;\"flow, m3\"\r\n1;0,5\r\n2;NA\r\n");
  Put("wide.tsv", "a\tb\ttrips\n2\t3\t1\n");
  EXPECT_EQ(Out("run cube --feed x=long.csv:day --fetch y"), "y: f64[2] = [1, 8]\n");
  EXPECT_EQ(Out("run cube --feed x=wide.tsv:b,a --feed n=wide.tsv:trips --fetch y"), "y: f64[2] = [9, 4]\n");
  EXPECT_THAT(Refusal("run cube --feed x=long.csv:dya --fetch y"), HasSubstr("'day'"));
}

TEST_F(CommandTest, OpensAModelAndTheGradientThatItWrites) {
  const std::string rules = (models_ / "rules").string();
  EXPECT_THAT(Refusal("print " + rules), HasSubstr("'count', 'reverse', 'solve'"));
  EXPECT_EQ(Out("run " + rules + " --signature count --fetch count"), "count: i32[] = 4\n");
  Out("grad " + rules + " --signature solve --of y --wrt leak -o g");
  EXPECT_EQ(Out("run g --feed x=[1,1] --feed gain=[0,0] --fetch y"), "y: f64[] = 2.25\n");
  Out("compile " + rules + " --signature solve --input x --input leak --fetch y -o f");
  Out("grad " + rules + " --signature reverse --of y --wrt x -o reversed.pb");
  Out("compile reversed.pb --input x --fetch grad_x -o reversed");
  EXPECT_THAT(Get("f.h"), testing::AllOf(HasSubstr("var_leak"), testing::Not(HasSubstr("var_gain"))));
}

TEST_F(CommandTest, RunNamesABadFeed) {
  EXPECT_THAT(Refusal("run cube --fetch y --feed z=1"), HasSubstr("no tensor called 'z'"));
  EXPECT_THAT(Refusal("run cube --fetch y --feed x=[1,b]"), HasSubstr("--feed x: 'b' is not a number"));
  EXPECT_THAT(Refusal("run cube --fetch y --feed x=gone.npy"), HasSubstr("--feed x: cannot read 'gone.npy'"));
  EXPECT_THAT(Refusal("run cube --fetch y --feed x=[1,2] --feed x:0=[1,2]"), HasSubstr("fed twice"));
  EXPECT_THAT(Refusal("run cube --fetch y --feed x=[1,2,3] --out new"), HasSubstr("'x"));
}

TEST_F(CommandTest, RunLeavesNothingWhenItCannotWrite) {
  EXPECT_THAT(Refusal("run cube --fetch a/b --fetch a_b --out new"), HasSubstr("would share 'new/a_b.npy'"));
  EXPECT_THAT(Refusal("run cube --fetch n --out cube"), HasSubstr("cannot create the folder 'cube'"));
  const std::string name(300, 'n');
  Put("long", absl::StrReplaceAll(kCube, {{"\"n\"", '"' + name + '"'}}));
  EXPECT_THAT(Refusal("run long --out new/deep --fetch " + name), HasSubstr("cannot write"));
}

TEST_F(CommandTest, RunObeysItsLimitsAndChecks) {
  EXPECT_THAT(Refusal("run cube --feed x=[1,0.5] --feed n=-1 --fetch y --timeout 0.05"), HasSubstr("loop"));
  EXPECT_THAT(Refusal("run cube --feed x=[1,1e200] --fetch y --check-numerics"), HasSubstr("product"));
}

TEST_F(CommandTest, GradGivesEachOrder) {
  Out("grad cube --of y --wrt x -o first.pbtxt");
  EXPECT_THAT(Refusal("grad first.pbtxt --of grad_x --wrt x -o second"), HasSubstr("'grad_x' is taken"));
  Out("grad first.pbtxt --of grad_x --wrt x:0 --prefix dd_ -o second");
  EXPECT_EQ(Out("run second --feed x=[2,3] --fetch grad_x --fetch dd_x_0"),
            "grad_x: f64[2] = [12, 27]\ndd_x_0: f64[2] = [12, 18]\n");
}

TEST_F(CommandTest, GradTakesACotangentAndAPlan) {
  Out("grad cube --of y --wrt x --cotangent x --checkpoints 2 --tape smallest -o g");
  EXPECT_EQ(Out("run g --feed x=[2,3] --fetch grad_x"), "grad_x: f64[2] = [24, 81]\n");
}

TEST_F(CommandTest, JvpFollowsTheTangent) {
  Out("jvp cube --of y --wrt x --tangent x -o g");
  EXPECT_EQ(Out("run g --feed x=[2,3] --fetch jvp_y"), "jvp_y: f64[2] = [24, 81]\n");
}

TEST_F(CommandTest, DerivativesRefuseIntegersAndUnknownOps) {
  EXPECT_THAT(Refusal("grad cube --of y --wrt n -o g"), HasSubstr("cube: --wrt: 'n' is i64[]"));
  Put("odd", absl::StrReplaceAll(kCube, {{"NotEqual", "Mystery"}}));
  EXPECT_THAT(Refusal("grad odd --of y --wrt x -o g"), HasSubstr("Mystery 'left'"));
  EXPECT_THAT(Refusal("jvp odd --of y --wrt x --tangent x -o g"), HasSubstr("Mystery 'left'"));
  Out("grad odd --of x --wrt x -o g");
}

TEST_F(CommandTest, AGradientThatStayedInPythonIsRefusedUnlessIgnored) {
  const std::string custom = R"(op: "IdentityN" attr { key: "_gradient_op_type" value { s: "CustomGradient-1" } })";
  Put("custom", absl::StrReplaceAll(kCube, {{R"(op: "Identity")", custom}}));
  for (const std::string command : {"explain custom", "jvp custom --tangent x -o g", "grad custom -o g"}) {
    const Outcome refused = RunCommandLine(Words(command + " --of y --wrt x"));
    EXPECT_EQ(refused.status, 1);
    EXPECT_THAT(refused.err, HasSubstr("IdentityN 'y': its custom gradient"));
    Out(command + " --of y --wrt x --ignore-custom-gradients");
  }
  EXPECT_EQ(Out("run g --feed x=[2,3] --fetch grad_x"), "grad_x: f64[2] = [12, 27]\n");
}

TEST_F(CommandTest, ExplainCountsWhatIsStored) {
  EXPECT_THAT(Out("explain cube --of y --wrt x"), StartsWith("loop loop: 1 accumulator, 16 bytes per iteration\n"));
  EXPECT_THAT(Out("explain cube --of y --wrt x --json"), HasSubstr(R"({"name": "loop", "accumulators": 1,)"));
}

TEST(Explanation, IsWrittenForPeopleAndForPrograms) {
  const Explanation explanation{
      .loops = {{.name = "a\"\n", .accumulators = 2, .checkpoints = 8, .values = {{"mul:0", "reused", "as said"}}}},
      .warnings = {"mind"}};
  EXPECT_EQ(explanation.ToString(), R"(loop a"\x0a: 2 accumulators, unknown bytes per iteration, 8 checkpoints
  mul:0  reused  as said
warning: mind
)");
  EXPECT_EQ(explanation.ToJson(), R"({"loops": [
  {"name": "a\"\u000a", "accumulators": 2, "bytes_per_iteration": null, "checkpoints": 8, "independent": false, "values": [
    {"tensor": "mul:0", "how": "reused", "why": "as said"}]}],
 "warnings": [
  "mind"]}
)");
}

TEST_F(CommandTest, BenchReportsEachRun) {
  const std::string line = "bench cube --feed x=[2,3] --fetch y --engine interpreter --repeat 2";
  EXPECT_THAT(Out(line + " --json --out out"),
              ContainsRegex(R"("run_seconds": \[[0-9.]+, [0-9.]+\], "peak_rss_bytes": [1-9][0-9]+, )"
                            R"("engine": "interpreter", "fallbacks": \[\])"));
  EXPECT_EQ(Out("run cube --feed x=out/y.npy --fetch x"), "x: f64[2] = [8, 27]\n");
  EXPECT_THAT(Out(line), HasSubstr("median of 2"));
}

TEST_F(CommandTest, ConvertKeepsTheGraph) {
  Out("convert cube -o cube.pb");
  Out("convert cube.pb -o cube.pbtxt");
  EXPECT_THAT(Get("cube.pbtxt"), StartsWith("node {"));
  EXPECT_THAT(Out("print cube.pb"), HasSubstr("Mul(v, k)"));
  EXPECT_EQ(Out("print cube.pbtxt"), Out("print cube"));
}

TEST_F(CommandTest, DotHandsItsSourceToGraphviz) {
  const std::string source = Out("dot cube");
  Out("dot cube -o cube.gv");
  EXPECT_EQ(Get("cube.gv"), source);

  const absl::Cleanup restore = [path = std::string(getenv("PATH"))] { setenv("PATH", path.c_str(), 1); };
  setenv("PATH", std::filesystem::current_path().c_str(), 1);
  EXPECT_THAT(Refusal("dot cube -o a.svg"), HasSubstr("not on the PATH"));
  Put("dot", "#!/bin/sh\necho too large >&2\nexit 1\n");
  chmod("dot", S_IRWXU);
  EXPECT_THAT(Refusal("dot cube -o a.svg"), EndsWith("Graphviz failed: too large\n"));
  Put("dot", "#!/bin/sh\necho \"$@\"\n/bin/cat\n");
  Out("dot cube -o $(a;b).SVG");
  EXPECT_EQ(Get("$(a;b).SVG"), "-Tsvg\n" + source);
}

class ProgramTest : public CommandTest {
 protected:
  // Starts the program with its stderr in the file `err`, and signals as a terminal would leave them.
  pid_t Start(const std::string& line, int out = STDOUT_FILENO, const char* err = "err") {
    std::vector<std::string> words = Words(line);
    std::vector<char*> arguments = {program_.data()};
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    const pid_t child = fork();
    if (child != 0) return child;
    dup2(out, STDOUT_FILENO);
    dup2(creat(err, S_IRUSR | S_IWUSR), STDERR_FILENO);
    std::signal(SIGINT, SIG_DFL);
    std::signal(SIGPIPE, SIG_DFL);
    setenv("TERM", "xterm", 1);
    if (address_space_) setrlimit(RLIMIT_AS, &*address_space_);
    execv(program_.c_str(), arguments.data());
    _exit(127);
  }

  // -1 if a signal ended it.
  static int StatusOf(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  std::optional<rlimit> address_space_;

 private:
  std::string program_ = std::filesystem::absolute("tools/loopgrad");
};

TEST_F(ProgramTest, FailsWhenNobodyReadsItsOutput) {
  std::array<int, 2> ends;
  ASSERT_EQ(pipe(ends.data()), 0);
  close(ends[0]);
  EXPECT_EQ(StatusOf(Start("print cube", ends[1])), kFailed);
  close(ends[1]);
  EXPECT_THAT(Get("err"), StartsWith("loopgrad: cannot write to stdout"));
}

TEST_F(ProgramTest, EndsAnEndlessRunOnCtrlC) {
  // Opening the pipe waits for the program, which by then handles the signal. It must end wherever that finds it.
  ASSERT_EQ(mkfifo("pipe", S_IRUSR | S_IWUSR), 0);
  const pid_t child = Start("run pipe --feed x=[1,0.5] --feed n=-1 --fetch y --out out");
  Put("pipe", kCube);
  usleep(200'000);
  kill(child, SIGINT);
  EXPECT_EQ(StatusOf(child), kFailed);
  EXPECT_THAT(Get("err"), StartsWith("loopgrad: "));
  EXPECT_FALSE(std::filesystem::exists("out"));
}

TEST_F(ProgramTest, FinishesOnCtrlCOnceItHasBegunToWrite) {
  Put("err", "");
  for (const char* line : {"run cube --feed x=[2,3] --fetch y --out new/deep",
                           "run cube --feed x=[2,3] --fetch y --out .", "grad cube --of y --wrt x -o g",
                           "convert cube -o c", "dot cube -o d.gv", "compile cube --input x --fetch y -o f"}) {
    const int events = inotify_init1(IN_CLOEXEC);
    ASSERT_GE(inotify_add_watch(events, ".", IN_CREATE), 0);
    const pid_t child = Start(line);
    std::array<char, 4096> event;
    ASSERT_GT(read(events, event.data(), event.size()), 0);
    kill(child, SIGINT);
    close(events);
    EXPECT_EQ(StatusOf(child), kDone) << line;
  }
  EXPECT_THAT(Names(), testing::UnorderedElementsAre("cube", "err", "new", "y.npy", "g", "c", "d.gv", "f.o", "f.h"));
}

TEST_F(ProgramTest, SaysWhenItRunsOutOfMemory) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer maps more than any limit allows";
#endif
  constexpr rlim_t kLimit = 500 << 20;
  address_space_ = {kLimit, kLimit};
  std::filesystem::resize_file("cube", kLimit);
  EXPECT_EQ(StatusOf(Start("convert cube -o copy")), kFailed);
  EXPECT_EQ(Get("err"), "loopgrad: out of memory\n");
  EXPECT_THAT(Names(), testing::UnorderedElementsAre("cube", "err"));
}

TEST_F(ProgramTest, ShowsOnATerminalHowFarALongRunHasCome) {
  for (const char* engine : {"native", "interpreter"}) {
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    ASSERT_TRUE(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    const absl::Cleanup close_it = [&] { close(terminal); };
    // It is opened here first, as a read fails while nobody has it open.
    const int other_end = open(ptsname(terminal), O_WRONLY | O_NOCTTY | O_CLOEXEC);
    const pid_t child = Start(Text("run cube --feed x=[1,1] --feed n=-1 --fetch y --engine ", engine), STDOUT_FILENO,
                              ptsname(terminal));
    std::string shown;
    char next = 0;
    while (shown.find("iteration") == std::string::npos && read(terminal, &next, 1) == 1) shown += next;
    close(other_end);
    kill(child, SIGINT);
    while (read(terminal, &next, 1) == 1) shown += next;
    EXPECT_EQ(StatusOf(child), kFailed);
    EXPECT_THAT(shown, ContainsRegex("loopgrad: [0-9]+ s, [0-9]+ MiB, While 'loop', iteration [1-9][0-9]+\r"));
    EXPECT_THAT(shown, HasSubstr("\r\x1b[Kloopgrad: cube: While 'loop', iteration "));
  }
}

TEST_F(ProgramTest, ShowsNoProgressInAFile) {
  EXPECT_EQ(StatusOf(Start("run cube --feed x=[1,1] --feed n=-1 --fetch y --timeout 2.6")), kFailed);
  EXPECT_THAT(Get("err"), testing::MatchesRegex("loopgrad: cube: [^\r]*timeout[^\r]*"));
}

}  // namespace
}  // namespace loopgrad::internal::cli
