#include "loopgrad/eigen.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"

namespace loopgrad {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Eigen, ColumnMajorMatricesKeepTheirRows) {
  const Eigen::MatrixXd matrix{{1, 2, 3}, {4, 5, 6}};
  const Tensor tensor = FromEigen(matrix);
  EXPECT_EQ(tensor.shape(), Shape({2, 3}));
  EXPECT_THAT(*tensor.Data<double>(), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_EQ(*ToEigen<Eigen::MatrixXd>(Transpose(tensor)), matrix.transpose());
  EXPECT_EQ(ToEigen<Eigen::MatrixXd>(FromEigen(matrix.topRows(0)))->cols(), 3);
}

TEST(Eigen, VectorsHaveRankOne) {
  const Tensor tensor = FromEigen(Eigen::Vector2i(3, 4));
  EXPECT_EQ(tensor.shape(), Shape({2}));
  EXPECT_EQ(*ToEigen<Eigen::VectorXi>(tensor), Eigen::Vector2i(3, 4));
  EXPECT_EQ(*ToEigen<Eigen::RowVector2i>(tensor), Eigen::RowVector2i(3, 4));
}

TEST(Eigen, RefusesWhatDoesNotFit) {
  EXPECT_THAT(ToEigen<Eigen::VectorXd>(Ones({2, 3})).status().ToString(),
              HasSubstr("shape [2,3] does not fit an Eigen type of shape [?,1]"));
  EXPECT_THAT(ToEigen<Eigen::MatrixXd>(Ones({1, 1, 1})).status().ToString(), HasSubstr("does not fit"));
  EXPECT_THAT(ToEigen<Eigen::VectorXi>(Ones({2})).status().ToString(), HasSubstr("f64"));
}

}  // namespace
}  // namespace loopgrad
