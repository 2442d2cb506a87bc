// The ops that change parts of variables, and those that print.

#include <gtest/gtest.h>

#include "loopgrad/ops/state/variables.h"
#include "loopgrad/ops/table.h"
#include "tests/ops/eager_checks.h"

namespace loopgrad::testing {
namespace {

using internal::ApplyOp;
using internal::Op;

TEST(VariableScatters, ChangeRowsAndElements) {
  const Variable v("v", Counting({3, 2}));
  const Tensor before = v.Read();
  ASSERT_TRUE(ApplyOp("ResourceScatterAdd", {v.handle(), {2, 2}, Counting({2, 2})}).status().ok());
  ASSERT_TRUE(ApplyOp("ResourceScatterUpdate", {v.handle(), 0, 7.0}).status().ok());
  ASSERT_TRUE(ApplyOp("ResourceScatterNdSub", {v.handle(), Integers({1, 2}, {1, 0}), Vector({5})}).status().ok());
  EXPECT_TRUE(Is(v.Read(), {3, 2}, {7, 7, -2, 4, 9, 12}));
  EXPECT_TRUE(IsScalar(Op("ResourceGatherNd", {v.handle(), {2, 1}}, {{"dtype", kFloat64}}), 12));
  EXPECT_TRUE(Is(before, {3, 2}, {1, 2, 3, 4, 5, 6}));
}

TEST(VariableScatters, ChangeNothingOnAnError) {
  const Variable v("v", Counting({2}));
  EXPECT_TRUE(Fails(Op("ResourceScatterAdd", {v.handle(), {0, 2}, Counting({2})}), "out of range"));
  EXPECT_TRUE(Fails(Op("ResourceScatterAdd", {v.handle(), {0}, Integers({1})}), "mixes"));
  EXPECT_TRUE(Is(v.Read(), {1, 2}));
}

TEST(Printing, FillsItsTemplate) {
  const Tensor text = Op("StringFormat", {Integers({1, 2}), 0.5}, {{"template", std::string("x=%s\x1b y=%s")}});
  ::testing::internal::CaptureStderr();
  const absl::Status status = ApplyOp("PrintV2", {text}).status();
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "x=[1, 2]? y=0.5\n");
  EXPECT_TRUE(status.ok()) << status;
  EXPECT_TRUE(Fails(Op("StringFormat", {1, 2}), "1 placeholders for 2 inputs"));
  EXPECT_TRUE(Fails(Op("PrintV2", {text}, {{"output_stream", std::string("file://log")}}), "output_stream"));
}

}  // namespace
}  // namespace loopgrad::testing
