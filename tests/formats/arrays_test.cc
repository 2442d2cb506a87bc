// .npy files and literals.

#include <cmath>
#include <random>
#include <string>

#include "loopgrad/data_files.h"
#include "loopgrad/formats/literal.h"
#include "loopgrad/formats/npy.h"
#include "loopgrad/graph/tensor_state.h"
#include "tests/formats/folder_test.h"

namespace loopgrad::internal {
namespace {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The type and the elements, or the error.
std::string Shown(const absl::StatusOr<Array>& array) {
  return array.ok() ? array->type().ToString() + " " + array->ToString(100) : std::string(array.status().message());
}

std::string WithDictionary(const std::string& dictionary, const std::string& data, char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(dictionary.size());
  return "\x93NUMPY"s + version + '\0' + length + dictionary + data;
}

std::string Npy(const std::string& descr, const std::string& shape, const std::string& data,
                const std::string& fortran_order = "False") {
  return WithDictionary(
      "{'descr': '" + descr + "', 'fortran_order': " + fortran_order + ", 'shape': " + shape + ", }\n", data);
}

TEST(Npy, WritesWhatNumPyWrites) {
  const std::string dictionary = "{'descr': '<i4', 'fortran_order': False, 'shape': (2,), }";
  EXPECT_EQ(EncodeNpy(Array::FromInts(kInt32, {2}, {1, -2})),
            "\x93NUMPY\x01\x00\x76\x00"s + dictionary + std::string(60, ' ') + "\n\x01\0\0\0\xfe\xff\xff\xff"s);
}

TEST(Npy, ReadsBackEveryDTypeAndShape) {
  for (DType dtype : {kFloat32, kFloat64, kInt32, kInt64, kBool}) {
    for (const Array& array : {Array::Scalar(dtype, 1), Array::FromInts(dtype, {0, 3}, {}),
                               Array::FromInts(dtype, {2, 1, 2}, {0, 1, -2, 3})}) {
      EXPECT_EQ(Shown(DecodeNpy(EncodeNpy(array))), Shown(array));
    }
  }
}

TEST(Npy, ReadsEveryVersionAndSpelling) {
  for (char version : {1, 2, 3}) {
    EXPECT_EQ(Shown(DecodeNpy(
                  WithDictionary(R"({"shape":(1L,2L),"fortran_order":False,"descr":"|u1"})", "\x07\xff", version))),
              "i32[1,2] [[7, 255]]");
  }
}

TEST(Npy, ReadsEitherByteOrderAndNarrowDTypes) {
  EXPECT_EQ(Shown(DecodeNpy(Npy(">f4", "()", "\xc0\x20\0\0"s))), "f32[] -2.5");
  EXPECT_EQ(Shown(DecodeNpy(Npy(">i2", "(2,)", "\x01\x00\xff\xfe"s))), "i32[2] [256, -2]");
  EXPECT_EQ(Shown(DecodeNpy(Npy("<u4", "()", "\xff\xff\xff\xff"))), "i64[] 4294967295");
  EXPECT_EQ(Shown(DecodeNpy(Npy("|b1", "(2,)", "\x00\x02"s))), "bool[2] [false, true]");
  EXPECT_EQ(Shown(DecodeNpy(Npy(">f2", "(5,)", "\xc1\x00\x7b\xff\x00\x01\xfc\x00\x7e\x00"s))),
            "f32[5] [-2.5, 65504, 5.9604645e-08, -inf, nan]");
}

TEST(Npy, TransposesFortranOrder) {
  EXPECT_EQ(Shown(DecodeNpy(Npy("|i1", "(2, 1, 3, 2)", "\0\6\2\10\4\12\1\7\3\11\5\13"s, "True"))),
            "i32[2,1,3,2] [[[[0, 1], [2, 3], [4, 5]]], [[[6, 7], [8, 9], [10, 11]]]]");
}

TEST(Npy, ConvertsOnlyWhatFits) {
  const auto as = [](const char* literal, DType from, DType to) {
    return Shown(DecodeNpy(EncodeNpy(*ParseLiteral(literal, from)), to));
  };
  EXPECT_EQ(as("[2147483647, -2147483648]", kInt64, kInt32), "i32[2] [2147483647, -2147483648]");
  EXPECT_EQ(as("[0.1, -inf, nan, 1e-300]", kFloat64, kFloat32), "f32[4] [0.1, -inf, nan, 0]");
  EXPECT_EQ(as("-3", kInt32, kFloat64), "f64[] -3");
  EXPECT_THAT(as("2147483648", kInt64, kInt32), HasSubstr("2147483648, which does not fit in int32"));
  EXPECT_THAT(as("1e300", kFloat64, kFloat32), HasSubstr("does not fit in float32"));
  EXPECT_THAT(as("2", kFloat32, kInt32), HasSubstr("floats, which do not convert to int32"));
  EXPECT_THAT(as("1", kInt32, kBool), HasSubstr("integers, which do not convert"));
  EXPECT_THAT(as("true", kBool, kFloat32), HasSubstr("bools, which do not convert"));
  EXPECT_THAT(Shown(DecodeNpy(Npy("<u8", "()", std::string(8, '\xff')))), HasSubstr("does not fit in int64"));
}

TEST(Npy, SaysWhatIsWrong) {
  EXPECT_THAT(DecodeNpy("1,2,3").status(), FailsWith("not a .npy file"));
  EXPECT_THAT(DecodeNpy("PK\3\4").status(), FailsWith(".npz"));
  EXPECT_THAT(DecodeNpy(WithDictionary("{}", "", 4)).status(), FailsWith("version 4"));
  EXPECT_THAT(DecodeNpy(WithDictionary("{'descr': '<f4'}", "1234")).status(), FailsWith("malformed"));
  EXPECT_THAT(DecodeNpy(WithDictionary("{'descr': [('a', '<f4')]}", "")).status(), FailsWith("records"));
  EXPECT_THAT(DecodeNpy(Npy("|O", "()", "")).status(), FailsWith("'|O'"));
  EXPECT_THAT(DecodeNpy(Npy("<f4", "(1000000, 1000000)", "1234")).status(), FailsWith("but it has 4"));
  EXPECT_THAT(DecodeNpy(Npy("<f4", "()", "12345")).status(), FailsWith("but it has 5"));
  EXPECT_FALSE(DecodeNpy(Npy("<f4", "(4294967296, 4294967296)", "")).ok());
  EXPECT_FALSE(DecodeNpy(Npy("<f4", "(-1, -1)", "1234")).ok());
}

TEST(Npy, RefusesEveryTruncation) {
  const std::string whole = EncodeNpy(Array::FromInts(kFloat64, {2}, {1, 2}));
  for (size_t size = 0; size < whole.size(); ++size) EXPECT_FALSE(DecodeNpy(whole.substr(0, size)).ok()) << size;
}

using NpyFile = FolderTest;

TEST_F(NpyFile, HoldsATensor) {
  ASSERT_TRUE(WriteNpy(EagerTensor(Array::FromInts(kFloat64, {2, 1}, {3, 4})), "a.npy").ok());
  const absl::StatusOr<Tensor> tensor = ReadNpy("a.npy");
  ASSERT_TRUE(tensor.ok());
  EXPECT_EQ(tensor->shape(), Shape({2, 1}));
  EXPECT_THAT(*tensor->Data<double>(), ElementsAre(3, 4));
}

TEST_F(NpyFile, PassesOnErrors) {
  EXPECT_THAT(WriteNpy(Tensor(absl::UnknownError("earlier")), "a.npy"), FailsWith("earlier"));
  EXPECT_THAT(Names(), IsEmpty());
  Put("b.npy", "text");
  EXPECT_THAT(ReadNpy("b.npy").status(), FailsWith("'b.npy': it is not a .npy file"));
}

TEST(Literal, ReadsNumbersAsPeopleWriteThem) {
  EXPECT_EQ(Shown(ParseLiteral(" [+1, .5, 2., 1.5E+2, -0, 1e-60] ", kFloat32)), "f32[6] [1, 0.5, 2, 150, -0, 0]");
  EXPECT_EQ(Shown(ParseLiteral("[-inf, NaN, Infinity]", kFloat64)), "f64[3] [-inf, nan, inf]");
  EXPECT_EQ(Shown(ParseLiteral("9007199254740993", kInt64)), "i64[] 9007199254740993");
  EXPECT_EQ(Shown(ParseLiteral("[True,false]", kBool)), "bool[2] [true, false]");
  EXPECT_EQ(Shown(ParseLiteral("[ [1, +2],\n [3 , -4] ]", kInt32)), "i32[2,2] [[1, 2], [3, -4]]");
  EXPECT_EQ(Shown(ParseLiteral("[[], []]", kInt32)), "i32[2,0] []");
}

TEST(Literal, RefusesWhatDoesNotFitItsDType) {
  for (const char* text : {"2.5", "2.0", "nan", "1e3", "true", "+-1", "+"}) {
    EXPECT_THAT(ParseLiteral(text, kInt32).status(), FailsWith("is not an integer")) << text;
  }
  EXPECT_THAT(ParseLiteral("2147483648", kInt32).status(), FailsWith("does not fit in int32"));
  EXPECT_THAT(ParseLiteral("-1e39", kFloat32).status(), FailsWith("does not fit in float32"));
  EXPECT_THAT(ParseLiteral("2.5abc", kFloat32).status(), FailsWith("is not a number"));
  EXPECT_THAT(ParseLiteral("1", kBool).status(), FailsWith("neither true nor false"));
}

TEST(Literal, RefusesMalformedLists) {
  for (const char* text : {"[[1,2],[3]]", "[[1],[2,3]]", "[1,[2]]", "[[1],2]", "[[],1]", "[1,[]]", "[[],[1]]",
                           "[[],[[]]]", "[[[]],[]]", "[[[]],[1]]"}) {
    EXPECT_THAT(ParseLiteral(text, kInt32).status(), FailsWith("differ in length or depth")) << text;
  }
  for (const char* text : {"", "1,5", "[1", "[1 2]", "[1,]", "[,]", "[1]]"}) {
    EXPECT_THAT(ParseLiteral(text, kInt32).status(), FailsWith("expected")) << text;
  }
  EXPECT_THAT(ParseLiteral(std::string(50'000, '['), kInt32).status(), FailsWith("nest more than"));
}

TEST(Literal, ReadsBackWhatAnArrayPrints) {
  std::mt19937 random(1);
  Array array = *Array::Allocate(kFloat64, {10, 10});
  for (double& value : array.flat<double>()) {
    value = std::ldexp(std::uniform_real_distribution(-1.0, 1.0)(random), static_cast<int>(random() % 2000) - 1000);
  }
  EXPECT_TRUE(*ParseLiteral(array.ToString(array.size()), kFloat64) == array);
}

}  // namespace
}  // namespace loopgrad::internal
