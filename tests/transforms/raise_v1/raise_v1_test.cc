// Switch, Merge, frames and TensorArrays become If, While and lists.

#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "loopgrad/gradients/gradients.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/text/listing.h"
#include "loopgrad/graph/verify.h"
#include "loopgrad/graph_io.h"
#include "loopgrad/session.h"
#include "tests/formats/folder_test.h"

namespace loopgrad::internal {
namespace {

using testing::DoubleEq;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// An attribute from `key=value`: a dtype, a count, a scalar constant or a string.
std::string AttrText(const std::string& key, const std::string& value, const std::string& dtype) {
  std::string text = Text("s: '", value, "'");
  if (value.starts_with("DT_")) text = "type: " + value;
  if (key == "num_outs") text = "i: " + value;
  if (key == "shape") text = "shape {}";
  if (key == "value") {
    text = Text("tensor { dtype: ", dtype, dtype == "DT_INT32" ? " int_val: " : " double_val: ", value, " }");
  }
  return Text(" attr { key: '", key, "' value { ", text, " } }");
}

// A GraphDef from lines of the form `name Op inputs... key=value...`. `f64` and `i32` give a node's dtype.
std::string File(const std::string& lines) {
  std::string file = "versions { producer: 100 }\n";
  for (const auto line : absl::StrSplit(lines, '\n', absl::SkipWhitespace())) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    const std::string& op = words[1];
    const bool has_dtype = op == "Const" || op == "Placeholder" || op == "TensorArrayV3";
    file += Text("node { name: '", words[0], "' op: '", op, "'");
    std::string dtype;
    for (const std::string& word : absl::MakeSpan(words).subspan(2)) {
      if (word == "f64" || word == "i32") {
        dtype = word == "f64" ? "DT_DOUBLE" : "DT_INT32";
        file += AttrText(has_dtype ? "dtype" : "T", dtype, dtype);
      } else if (const size_t equals = word.find('='); equals != std::string::npos) {
        file += AttrText(word.substr(0, equals), word.substr(equals + 1), dtype);
      } else {
        file += Text(" input: '", word, "'");
      }
    }
    file += " }\n";
  }
  return file;
}

Graph Raised(const std::string& lines) {
  const absl::StatusOr<Graph> graph = FromGraphDef(File(lines));
  EXPECT_EQ(graph.status(), absl::OkStatus());
  if (!graph.ok()) return {};
  EXPECT_EQ(Verify(RootOf(*graph)), absl::OkStatus());
  return *graph;
}

std::string ListingOf(const std::string& lines) { return Listing(RootOf(Raised(lines))); }

// Why a file does not load, or else why `fetch` does not run.
absl::Status RefusalOf(const std::string& lines, const std::string& fetch = "y") {
  LG_ASSIGN_OR_RETURN(const Graph graph, FromGraphDef(File(lines)));
  Session session(graph);
  Feeds feeds = {{"x", 2.0}, {"k", 3.0}};
  EXPECT_EQ(session.Run(feeds, {"x"}).status(), absl::OkStatus());
  if (graph.Find("i").ok()) feeds.emplace_back("i", 0);
  return session.Run(feeds, {fetch}).status();
}

// The value of y, and its derivative by x.
std::vector<double> ValueAndSlope(const std::string& lines, const Feeds& feeds) {
  const Graph graph = Raised(lines);
  const Tensor slope = Gradient(graph.Find("y"), graph.Find("x"));
  const auto results = Session(graph).Run(feeds, {"y", slope.name()});
  EXPECT_EQ(results.status(), absl::OkStatus());
  if (!results.ok()) return {};
  return {(*results)[0].Item<double>().value(), (*results)[1].Item<double>().value()};
}

int Count(const std::string& text, const std::string& part) {
  return static_cast<int>(std::vector<std::string>(absl::StrSplit(text, part)).size()) - 1;
}

std::string With(const std::string& lines, const std::string& from, const std::string& to) {
  EXPECT_THAT(lines, HasSubstr(from));
  return absl::StrReplaceAll(lines, {{from, to}});
}

const std::string kInputs = R"(
  x Placeholder f64 shape=
  k Placeholder f64 shape=
)";

// y = x < k ? x * x : -x
const std::string kBranch = kInputs + R"(
  p Less x k f64
  s Switch x p f64
  square Mul s:1 s:1 f64
  negative Neg s f64
  y Merge negative square f64
)";

// y = {x * x, -x, exp(x)}[i]
const std::string kCase = kInputs + R"(
  i Placeholder i32 shape=
  s _SwitchN x i f64 num_outs=3
  square Mul s s f64
  negative Neg s:1 f64
  up Exp s:2 f64
  y Merge up square negative f64
)";

// for (y = x; y < k;) y *= x;
const std::string kLoop = kInputs + R"(
  enter Enter x f64 frame_name=f
  factor Enter x f64 frame_name=f
  bound Enter k f64 frame_name=f
  merge Merge enter next f64
  less Less merge bound f64
  go LoopCond less
  gate Switch merge go f64
  product Mul gate:1 factor f64
  next NextIteration product f64
  y Exit gate f64
)";

// y = {x, k}[1], and size = 2.
const std::string kArray = kInputs + R"(
  zero Const i32 value=0
  one Const i32 value=1
  two Const i32 value=2
  array TensorArrayV3 two f64
  first TensorArrayWriteV3 array zero x array:1 f64
  second TensorArrayWriteV3 array one k first f64
  y TensorArrayReadV3 array one second dtype=DT_DOUBLE
  size TensorArraySizeV3 array second
)";

TEST(RaiseV1, GivesGraphsThatRunAndHaveGradients) {
  EXPECT_THAT(ValueAndSlope(kBranch, {{"x", 3}, {"k", 5}}), ElementsAre(9, 6));
  EXPECT_THAT(ValueAndSlope(kBranch, {{"x", 3}, {"k", 2}}), ElementsAre(-3, -1));
  EXPECT_THAT(ValueAndSlope(kCase, {{"x", 3}, {"i", 0}}), ElementsAre(9, 6));
  EXPECT_THAT(ValueAndSlope(kCase, {{"x", 3}, {"i", 7}}), ElementsAre(DoubleEq(std::exp(3)), DoubleEq(std::exp(3))));
  EXPECT_THAT(ValueAndSlope(kLoop, {{"x", 3}, {"k", 80}}), ElementsAre(81, 4 * 27));
  EXPECT_THAT(ValueAndSlope(kLoop, {{"x", 3}, {"k", 0}}), ElementsAre(3, 1));
  EXPECT_THAT(ValueAndSlope(kArray, {{"x", 3}, {"k", 5}}), ElementsAre(5, 0));
  EXPECT_THAT(ValueAndSlope(With(kArray, "one second", "zero second"), {{"x", 3}, {"k", 5}}), ElementsAre(3, 1));
}

TEST(RaiseV1, KeepsTheNamesOfCustomGradients) {
  for (const char* node : {"enter Enter x", "merge Merge enter next", "product Mul gate:1 factor", "Exit gate"}) {
    const Graph graph = FromGraphDef(File(With(kLoop, node, Text(node, " _gradient_op_type=Clipped")))).value();
    EXPECT_THAT(ToGraphDef(graph).value(), HasSubstr("Clipped")) << node;
  }
}

TEST(RaiseV1, RefusesToReadAnArrayAsAnotherDType) {
  EXPECT_THAT(RefusalOf(With(kArray, "dtype=DT_DOUBLE", "dtype=DT_FLOAT")), FailsWith("f32"));
}

TEST(RaiseV1, MakesAnIf) {
  EXPECT_EQ(ListingOf(kBranch), R"(x: f64[] = Placeholder()
k: f64[] = Placeholder()
p: bool[] = Less(x, k)
cond: f64[] = If(p, x)
  then_branch cond_true(x_1: f64[]) {
    s: f64[] = Identity(x_1)
    square: f64[] = Mul(s, s)
    yield square
  }
  else_branch cond_false(x_1: f64[]) {
    s: f64[] = Identity(x_1)
    negative: f64[] = Neg(s)
    yield negative
  }
y/value_index: i32[] = Cast(p)
y: (f64[], i32[]) = IdentityN(cond, y/value_index)
)");
}

TEST(RaiseV1, MakesAWhileWithACounter) {
  EXPECT_EQ(ListingOf(kLoop), R"(x: f64[] = Placeholder()
k: f64[] = Placeholder()
while/loop_counter: i32[] = Const(0)
while/maximum_iterations: i32[] = Const(-1)
while: (i32[], i32[], f64[], f64[], f64[]) = While(while/loop_counter, while/maximum_iterations, x, k, x)
  cond while_cond(while_loop_counter: i32[], while_maximum_iterations: i32[], merge_1: f64[], k_1: f64[], x_1: f64[]) {
    bound: f64[] = Identity(k_1)
    less: bool[] = Less(merge_1, bound)
    go: bool[] = Identity(less)
    yield go
  }
  body while_body(while_loop_counter: i32[], while_maximum_iterations: i32[], merge_1: f64[], k_1: f64[], x_1: f64[]) {
    factor: f64[] = Identity(x_1)
    gate: f64[] = Identity(merge_1)
    product: f64[] = Mul(gate, factor)
    next: f64[] = Identity(product)
    while/count: i32[] = AddV2(while_loop_counter, 1)
    yield while/count, while_maximum_iterations, next, k_1, x_1
  }
y: f64[] = Identity(while:2)
)");
}

TEST(RaiseV1, MakesACaseInTheOrderOfTheSwitch) {
  EXPECT_THAT(ListingOf(kCase), testing::ContainsRegex("Case\\(i, x\\).*yield square.*yield negative.*yield up"));
}

TEST(RaiseV1, KeepsWhatAMergeWaitsForInItsBranch) {
  const std::string listing = ListingOf(With(kBranch, "Merge negative square", "Merge negative square ^check") + R"(
    positive Less s:1 square f64
    check Assert positive)");
  EXPECT_THAT(listing, testing::ContainsRegex("then_branch.*Assert.*Identity\\(square, \\^check\\).*else_branch"));
}

TEST(RaiseV1, NestsABranchInALoop) {
  const std::string listing = ListingOf(With(kLoop, "product Mul gate:1 factor f64", R"(
    p Less gate:1 factor f64
    s Switch gate:1 p f64
    up Exp s:1 f64
    twice AddV2 s s f64
    product Merge up twice f64)"));
  EXPECT_THAT(listing, HasSubstr("\n    cond: f64[] = If("));
  EXPECT_THAT(listing, Not(HasSubstr("cannot run")));
}

TEST(RaiseV1, NestsALoopInABranch) {
  const std::string listing = ListingOf(With(With(kLoop, "Enter x", "Enter sx:1"), "Enter k", "Enter sk:1") + R"(
    p Less x k f64
    sx Switch x p f64
    sk Switch k p f64
    z Merge sx y f64)");
  EXPECT_THAT(listing, testing::ContainsRegex("\n    while: [^\n]* = While"));
  EXPECT_THAT(listing, HasSubstr("\nz: (f64[], i32[]) = IdentityN(cond, "));
}

TEST(RaiseV1, SharesAnIfOnlyWhereBranchesShareWork) {
  EXPECT_EQ(Count(ListingOf(kBranch + "z Merge s square f64"), " = If("), 1);
  EXPECT_EQ(Count(ListingOf(kBranch + "sine Sin s:1 f64 \n z Merge s sine f64"), " = If("), 2);
}

TEST(RaiseV1, SeparatesMergesThatNeedEachOther) {
  const std::string listing = ListingOf(kBranch + R"(
    t Switch y p f64
    sum AddV2 t:1 square f64
    z Merge t sum f64)");
  EXPECT_EQ(Count(listing, " = If("), 2);
}

TEST(RaiseV1, GivesTheIndexOfTheBranchTaken) {
  const std::string listing = ListingOf(kBranch + "which Identity y:1 i32");
  EXPECT_THAT(listing, testing::ContainsRegex("_true[^\n]*\n    yield 1\n"));
  EXPECT_THAT(listing, testing::ContainsRegex("_false[^\n]*\n    yield 0\n"));
}

TEST(RaiseV1, LeavesASwitchThatNothingMerges) {
  EXPECT_THAT(ListingOf(With(kBranch, "y Merge negative square f64", "")), HasSubstr("Switch(x, p)  # cannot run"));
}

TEST(RaiseV1, MakesAListOfATensorArray) {
  const std::string listing = ListingOf(kArray);
  EXPECT_THAT(listing, HasSubstr("second: list<f64[]> = TensorListSetItem(first, one, k"));
  EXPECT_THAT(listing, HasSubstr("y: f64[] = TensorListGetItem(second, one, "));
  EXPECT_THAT(listing, HasSubstr("size: i32[] = TensorListLength(second)"));
}

TEST(RaiseV1, LeavesAnArrayThatAListCannotStandFor) {
  EXPECT_THAT(ListingOf(With(kArray, "k first", "k array:1 ^first")), Not(HasSubstr("TensorList")));
}

TEST(RaiseV1, RunsTheForwardPartOfAGraphWithLoopGradients) {
  const std::string training = kArray + "grad TensorArrayGradV3 array second";
  EXPECT_EQ(RefusalOf(training), absl::OkStatus());
  EXPECT_THAT(RefusalOf(training, "grad"), FailsWith("TensorArrayGradV3"));
}

TEST(RaiseV1, NamesWhatItCannotRaise) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {With(kBranch, "Merge negative square", "Merge x square"), "one input from each branch of one predicate"},
      {With(kBranch, "Mul s:1 s:1", "Mul s s:1"), "branches that do not nest"},
      {With(kBranch, "Switch x p", "Switch x"), "Switch 's': it cannot have 1 inputs"},
      {With(kBranch, "Neg s", "Neg s:2"), "an output that Switch 's' lacks"},
      {With(kBranch, "Less x k", "Less y k"), "cycle"},
      {With(kCase, "up square negative", "up square"), "one input from each branch"},
      {With(kCase, "num_outs=3", "num_outs=9999999999"), "'num_outs' must be from 1 to"},
      {With(kLoop, "gate:1 factor", "gate:1 x"), "Mul 'product': cannot be made part of a While or an If"},
      {With(kLoop, "Exit gate", "Exit product"), "the last value of a loop variable"},
      {With(kLoop, "Mul gate:1", "Mul gate"), "from the side of a Switch that leaves it"},
      {With(kLoop, "Merge enter next", "Merge x next"), "must join an Enter and a NextIteration"},
      {kLoop + "again LoopCond less", "one LoopCond, but has 2"},
      {kLoop + "z Neg next f64", "only a Merge may read a NextIteration"},
      {kInputs + "y Exit x f64", "does not lie directly in a loop"},
  };
  for (const auto& [lines, words] : faults)
    EXPECT_THAT(RefusalOf(lines, lines.find("z Neg") == std::string::npos ? "y" : "z"), FailsWith(words.c_str()));
}

}  // namespace
}  // namespace loopgrad::internal
