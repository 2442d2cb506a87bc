// CSV files as people save them, and .npz archives.

#include "loopgrad/data_files.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "loopgrad/formats/csv.h"
#include "tests/formats/folder_test.h"

namespace loopgrad::internal {
namespace {

using ::testing::HasSubstr;

// The table, or the message.
std::string Read(std::string_view text, const std::vector<std::string>& columns = {}, DType dtype = kFloat64) {
  const absl::StatusOr<Array> table = DecodeCsv(text, columns, dtype);
  return table.ok() ? table->ToString() : std::string(table.status().message());
}

TEST(Csv, GivesTheCleanFilesTableHoweverItIsSaved) {
  const std::string saved[] = {
      "t,flow\n1,2.5\n2,\n3,-1e3\n",
      "\xEF\xBB\xBFt,flow\r\n1,2.5\r\n2,NA\r\n3,-1e3",
      "t,flow\r1,2.5\r2,#N/A\r3,-1000\r",
      "t;flow\n1;2,5\n2;\n3;-1000\n",
      "t\tflow\n1\t2.5\n2\t\n3\t-1000\n",
      "\"t\",\"flow\"\n\"1\",\"2,5\"\n\"2\",\"\"\n\"3\",\"-1000\"\n",
      "Gauge 7, in 2024, upstream\n\nt , flow\n\n1 , 2.5\n  \n2 , nan\n3 , -1000\n,\n",
      "Gauge 7,\n,\nt,flow\n1,2.5\n2,\n3,-1000\n",
      "# t,flow\n1,2.5\n2,\n3,-1000\n",
      "t,flow,\n1,2.5,\n2,,\n3,-1000,\n",
  };
  for (const std::string& text : saved) {
    EXPECT_EQ(Read(text), "[[1, 2.5], [2, nan], [3, -1000]]") << text;
    EXPECT_EQ(Read(text, {"flow", "t"}), "[[2.5, 1], [nan, 2], [-1000, 3]]") << text;
  }
  EXPECT_EQ(Read(std::string_view("\xFF\xFE"
                                  "a\0\n\0"
                                  "7\0",
                                  8),
                 {"a"}),
            "[[7]]");
  EXPECT_EQ(Read("1,2\n3,4\n"), "[[1, 2], [3, 4]]");
  EXPECT_EQ(Read("note,x\n\"two\nlines; a, b\",1\n5\" disk,2\n", {"x"}), "[[1], [2]]");
}

TEST(Csv, FeedsIntegersAndBools) {
  EXPECT_EQ(Read("n\n3.0\n9007199254740993\n", {}, kInt64), "[[3], [9007199254740993]]");
  EXPECT_EQ(Read("b\nTRUE\n0\n", {}, kBool), "[[true], [false]]");
  EXPECT_THAT(Read("n\n1\n2.5\n", {}, kInt32), HasSubstr("line 3, column 'n': '2.5' is not an integer"));
  EXPECT_THAT(Read("n\n1\nNA\n", {}, kInt32), HasSubstr("line 3, column 'n': a value is missing"));
}

TEST(Csv, NamesTheLineOfWhatItCannotBeSureOf) {
  EXPECT_THAT(Read("a,b\n1x,2\n3,4\n"), HasSubstr("line 2, column 'a': '1x' is not a number"));
  EXPECT_THAT(Read("a,b\n1,2\n\n3\n"), HasSubstr("line 4 has 1 cells"));
  EXPECT_THAT(Read("flow\n1\n\n3\n"), HasSubstr("line 3: in a table of one column, an empty line"));
  EXPECT_THAT(Read("1.o5\n2\n3\n"), HasSubstr("line 1: '1.o5' may be a header or a mistyped number"));
  EXPECT_THAT(Read(",0,1\n0,3,4\n"), HasSubstr("line 1 may be a header or values"));
  EXPECT_THAT(Read("flow\n1,5\n2,25\n"), HasSubstr("line 2 has 2 cells"));
  EXPECT_THAT(Read("a,b\n1,\"1,234\"\n"), HasSubstr("line 2: '1,234' has a comma that may group"));
  EXPECT_THAT(Read("a;b\n0,5;1.234\n"), HasSubstr("line 2: '1.234' has a point that may group"));
  EXPECT_THAT(Read("a,b\n1,2\n,\n3,4\n"), HasSubstr("line 3: a row of empty cells"));
  EXPECT_THAT(Read("a,b\n1,2\nTotal,2\n", {"b"}), HasSubstr("line 3 looks like totals"));
  EXPECT_THAT(Read("a,b\n1,\"2\n3,4\n"), HasSubstr("line 2: a quote is never closed"));
  EXPECT_THAT(Read("year,flow\n1,2\n", {"Flow"}), HasSubstr("did you mean 'flow'?"));
  EXPECT_THAT(Read("a,a\n1,2\n", {"a"}), HasSubstr("2 columns are called 'a'"));
  EXPECT_THAT(Read("a,b\n"), HasSubstr("no row of values"));
  EXPECT_THAT(Read(""), HasSubstr("empty"));
}

class Npz : public FolderTest {
 protected:
  // Written by numpy.savez_compressed, with a big-endian matrix in Fortran order.
  const std::string from_numpy_ = Get("tests/formats/compressed.npz");

  static std::string Contents(const std::string& path) {
    const auto tensors = ReadNpz(path);
    std::string text(tensors.status().message());
    for (const auto& [key, tensor] : tensors.value_or(std::map<std::string, Tensor>()))
      text += key + " " + tensor.ToString() + ";";
    return text;
  }
};

TEST_F(Npz, ReadsNumPysAndWritesThemBack) {
  Put("a.npz", from_numpy_);
  EXPECT_EQ(Contents("a.npz"), "ids u8[2] [255, 1];w/kernel f32[2,3] [[0, 1, 2], [3, 4, 5]];z c128[1] [1+2j];");
  ASSERT_TRUE(WriteNpz(*ReadNpz("a.npz"), "b.npz").ok());
  EXPECT_EQ(Contents("b.npz"), Contents("a.npz"));
  ASSERT_TRUE(WriteNpz({}, "none.npz").ok());
  EXPECT_EQ(Contents("none.npz"), "");
  EXPECT_THAT(WriteNpz({{"../x", Operand(1).tensor()}}, "c.npz"), FailsWith("cannot be the name"));
}

TEST_F(Npz, GivesNoWrongValueForAChangedByte) {
  Put("a.npz", from_numpy_);
  const auto whole = *ReadNpz("a.npz");
  for (size_t i = 0; i < from_numpy_.size(); ++i) {
    std::string changed = from_numpy_;
    changed[i] = static_cast<char>(changed[i] ^ 0x21);
    Put("a.npz", changed);
    const auto tensors = ReadNpz("a.npz");
    if (!tensors.ok()) continue;
    ASSERT_EQ(tensors->size(), whole.size()) << i;
    for (const auto& [key, tensor] : whole)
      EXPECT_TRUE(tensors->contains(key) && tensors->at(key).ToString() == tensor.ToString()) << i;
  }
}

}  // namespace
}  // namespace loopgrad::internal
