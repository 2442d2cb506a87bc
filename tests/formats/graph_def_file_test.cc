#include "loopgrad/formats/graph_def_file.h"

#include <bit>
#include <cstdint>
#include <limits>
#include <random>

#include "tests/formats/folder_test.h"

namespace loopgrad::internal {
namespace {

using testing::UnorderedElementsAre;
using GraphDefFileTest = FolderTest;

constexpr const char* kText = R"(node {
  name: "x"
  op: "Placeholder"
  attr {
    key: "dtype"
    value {
      type: DT_FLOAT
    }
  }
}
)";

// The same graph as TensorFlow encodes it.
constexpr const char* kBinary =
    "\n\x1d\n\x01x\x12\x0bPlaceholder*\x0b\n\x05"
    "dtype\x12\x02"
    "0\x01";

// Field 111, a varint.
constexpr const char* kUnknownField = "\xf8\x06\x01";

// The binary form of what the bytes parse to, or else the error.
std::string Reencoded(const std::string& bytes) {
  const absl::StatusOr<proto::GraphDef> graph = ParseGraphDef(bytes);
  return graph.ok() ? SerializeGraphDef(*graph, GraphDefFormat::kBinary).value() : graph.status().ToString();
}

std::string Utf16(const std::u16string& text, std::endian order) {
  std::string bytes;
  for (char16_t unit : u"\uFEFF" + text) {
    const char low = static_cast<char>(unit);
    const char high = static_cast<char>(unit >> 8);
    bytes += order == std::endian::little ? std::string{low, high} : std::string{high, low};
  }
  return bytes;
}

std::string Repeat(const std::string& text, int count) {
  std::string repeated;
  for (int i = 0; i < count; ++i) repeated += text;
  return repeated;
}

proto::TensorProto& AddConstant(proto::GraphDef& graph) {
  proto::NodeDef& node = *graph.add_node();
  node.set_op("Const");
  return *(*node.mutable_attr())["value"].mutable_tensor();
}

TEST(ParseGraphDef, ReadsBothFormats) {
  EXPECT_EQ(Reencoded(kBinary), kBinary);
  EXPECT_EQ(Reencoded(kText), kBinary);
  EXPECT_EQ(SerializeGraphDef(ParseGraphDef(kBinary).value(), GraphDefFormat::kText).value(), kText);
}

TEST(ParseGraphDef, ReadsTextAsEditorsSaveIt) {
  const std::string text = kText;
  EXPECT_EQ(Reencoded("\xEF\xBB\xBF" + text), kBinary);
  EXPECT_EQ(Reencoded("\r\n# Zoë's {\r\n" + text + "\r\n# end"), kBinary);
  EXPECT_EQ(Reencoded(text + "future { mode: FAST note: '}' }"), kBinary);
  for (std::endian order : {std::endian::little, std::endian::big}) {
    EXPECT_EQ(ParseGraphDef(Utf16(u"node {\r\n name: 'é模😀' }", order)).value().node(0).name(), "é模😀");
  }
  EXPECT_EQ(ParseGraphDef("node { name: 'a\x1b' }").value().node(0).name(), "a\x1b");
}

TEST(ParseGraphDef, ReadsBinaryWhoseFirstLengthLooksLikeAnyCharacter) {
  for (int length = 1; length < 300; ++length) {
    proto::GraphDef graph;
    graph.add_node()->set_name(std::string(length, 'a'));
    graph.mutable_node(0)->set_op("NoOp");
    EXPECT_EQ(Reencoded(graph.SerializeAsString()), graph.SerializeAsString());
  }
}

TEST(ParseGraphDef, SaysWhatElseTheBytesAre) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "empty"},
      {"\xEF\xBB\xBF", "empty"},
      {"# only a comment\n", "no nodes"},
      {"learning_rate: 0.1", "no nodes"},
      {kUnknownField, "no nodes"},
      {"\x93NUMPY\x01", "NumPy"},
      {"PK\x03\x04", "zip"},
      {"\x89HDF\r\n\x1a\n", "HDF5"},
      {"\x89PNG\r\n\x1a\n", "PNG"},
      {"\x1f\x8b\x08", "gzip"},
      {" {\"node\": []}", "JSON"},
      {Utf16(u"{}", std::endian::little), "JSON"},
      {"\n<!DOCTYPE html>", "HTML"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\x08\x01\x12\x02\x12\x01", "SavedModel"},
      {"# exported\nsaved_model_schema_version: 1\nmeta_graphs {}", "opened by its path"},
      {"meta_info_def {} graph_def {}", "MetaGraph"},
      {std::string(kBinary).substr(0, 20), "cut short"},
      {"node {\n  name: 3\n}", "line 2, column 9"},
      {"node { attr { value { i: '\xff' } } }", "\\xff"},
      {Utf16(u"node {}", std::endian::big) + "x", "UTF-16 text is damaged at byte 16"},
  };
  for (const auto& [bytes, words] : cases) EXPECT_THAT(ParseGraphDef(bytes).status(), FailsWith(words)) << bytes;
}

TEST(ParseGraphDef, RefusesUnknownFieldsThatCouldChangeAValue) {
  const auto in_attr = [](const std::string& value) { return "node { attr { key: 'a' value { " + value + " } } }"; };
  const std::vector<std::pair<std::string, std::string>> misspelt = {
      {in_attr("tensor { float_value: 3 }"), "float_value"},
      {in_attr("tensor { shape { dim { size: 2 } } }"), "shape"},
      {in_attr("shape { dimension { size: 2 } }"), "dimension"},
      {in_attr("shape { dim { length: 2 } }"), "length"},
      {in_attr("list { ints: 2 }"), "ints"},
      {in_attr("bool: true"), "bool"},
      {"node { attr { name: 'a' } }", "name"},
      {"node { future_flag: true inputs: '^check' }", "inputs"},
      {"node { atrr { key: 'a' } }", "atrr"},
      {"node {} nodes {}", "nodes"},
      {"library { gradients {} }", "gradients"},
      {"library { gradient { function: 'f' } }", "function"}};
  for (const auto& [text, field] : misspelt) {
    EXPECT_THAT(ParseGraphDef(text).status(), FailsWith("no field named \"" + field + "\"")) << text;
  }
  EXPECT_EQ(ParseGraphDef("node { future_flag: true } library { function { future: 1 } } future {}").status(),
            absl::OkStatus());
}

TEST(ParseGraphDef, BoundsNesting) {
  for (const char* level : {"attr { value { func { ", "unknown { ", "unknown: [ { "}) {
    EXPECT_THAT(ParseGraphDef("node { " + Repeat(level, 100'000)).status(), FailsWith("too deep")) << level;
  }
  EXPECT_THAT(ParseGraphDef("unknown: " + Repeat("[", 100'000)).status(), FailsWith("too deep"));

  proto::GraphDef graph;
  proto::FullTypeDef* type = graph.add_node()->mutable_experimental_type();
  for (int i = 0; i < 200; ++i) type = type->add_args();
  EXPECT_THAT(ParseGraphDef(graph.SerializeAsString()).status(), FailsWith("more than 100 deep"));
}

TEST(ParseGraphDef, IsSilentOnDamagedBytes) {
  std::mt19937 random(1);
  int refused = 0;
  testing::internal::CaptureStderr();
  for (int i = 0; i < 2000; ++i) {
    std::string bytes = i % 2 == 0 ? kBinary : kText;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    const absl::StatusOr<proto::GraphDef> graph = ParseGraphDef(bytes);
    refused += !graph.ok() || !SerializeGraphDef(*graph, GraphDefFormat::kBinary).ok();
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_GT(refused, 1000);
}

TEST(SerializeGraphDef, DoesNotDependOnTheOrderOfInsertion) {
  proto::GraphDef rising;
  proto::GraphDef falling;
  auto& rising_attrs = *rising.add_node()->mutable_attr();
  auto& falling_attrs = *falling.add_node()->mutable_attr();
  for (int i = 0; i <= 50; ++i) {
    rising_attrs[std::to_string(i)].set_i(i);
    falling_attrs[std::to_string(50 - i)].set_i(50 - i);
  }
  for (GraphDefFormat format : {GraphDefFormat::kBinary, GraphDefFormat::kText}) {
    EXPECT_EQ(SerializeGraphDef(rising, format).value(), SerializeGraphDef(falling, format).value());
  }
}

TEST(SerializeGraphDef, TextKeepsEveryBitOfNumbersAndStrings) {
  using Float = std::numeric_limits<float>;
  using Double = std::numeric_limits<double>;
  proto::GraphDef graph;
  proto::TensorProto& tensor = AddConstant(graph);
  for (int sign : {1, -1}) {
    // The last float is one whose shortest digits round to its neighbour when they are read as a double first.
    for (float x :
         {0.0F, 0.1F, Float::max(), Float::denorm_min(), Float::infinity(), Float::quiet_NaN(), 7.038531e-26F}) {
      tensor.add_float_val(sign > 0 ? x : -x);
    }
    for (double x : {0.0, 0.1, Double::max(), Double::denorm_min(), Double::infinity(), Double::quiet_NaN()}) {
      tensor.add_double_val(sign > 0 ? x : -x);
    }
  }
  for (int byte = 0; byte < 256; ++byte) tensor.mutable_tensor_content()->push_back(static_cast<char>(byte));
  const std::string text = SerializeGraphDef(graph, GraphDefFormat::kText).value();
  EXPECT_EQ(Reencoded(text), graph.SerializeAsString()) << text;
}

TEST_F(GraphDefFileTest, WritesByNameAndReadsByContent) {
  const proto::GraphDef graph = ParseGraphDef(kText).value();
  for (const char* name : {"a.pbtxt", "B.PBTXT", "c.pb", "d"})
    ASSERT_EQ(WriteGraphDefFile(graph, name), absl::OkStatus());
  EXPECT_EQ(Get("a.pbtxt"), kText);
  EXPECT_EQ(Get("B.PBTXT"), kText);
  EXPECT_EQ(Get("c.pb"), kBinary);
  EXPECT_EQ(Get("d"), kBinary);
  Put("text.pb", kText);
  Put("binary.pbtxt", kBinary);
  for (const char* name : {"text.pb", "binary.pbtxt"}) EXPECT_EQ(ReadGraphDefFile(name).value().node(0).name(), "x");
}

TEST_F(GraphDefFileTest, ErrorsNameThePath) {
  Put("empty.pb", "");
  std::filesystem::create_directory("model");
  EXPECT_THAT(ReadGraphDefFile("empty.pb").status(), FailsWith("empty.pb: the file is empty"));
  EXPECT_THAT(ReadGraphDefFile("model").status(), FailsWith("'model': Is a directory"));
}

TEST_F(GraphDefFileTest, ConvertsBothWays) {
  Put("a.pbtxt", kText);
  ASSERT_EQ(ConvertGraphDefFile("a.pbtxt", "b.pb"), absl::OkStatus());
  ASSERT_EQ(ConvertGraphDefFile("b.pb", "c.pbtxt"), absl::OkStatus());
  EXPECT_EQ(Get("b.pb"), kBinary);
  EXPECT_EQ(Get("c.pbtxt"), kText);
}

TEST_F(GraphDefFileTest, ConvertsOnlyWithoutLoss) {
  proto::GraphDef payload;
  AddConstant(payload).add_float_val(std::bit_cast<float>(uint32_t{0x7fc00123}));
  Put("payload.pb", payload.SerializeAsString());
  Put("future.pb", std::string(kBinary) + kUnknownField);
  Put("future.pbtxt", "node { op: 'NoOp' future_flag: true }");
  Put("latin1.pbtxt", "node { name: '\xe9' }");
  EXPECT_THAT(ConvertGraphDefFile("payload.pb", "out.pbtxt"), FailsWith("NaN"));
  EXPECT_THAT(ConvertGraphDefFile("future.pb", "out.pbtxt"), FailsWith("future.pb: converting would lose fields"));
  EXPECT_THAT(ConvertGraphDefFile("future.pbtxt", "out.pb"), FailsWith("future_flag"));
  EXPECT_THAT(ConvertGraphDefFile("latin1.pbtxt", "out.pb"), FailsWith("not UTF-8"));
  EXPECT_THAT(Names(), UnorderedElementsAre("payload.pb", "future.pb", "future.pbtxt", "latin1.pbtxt"));

  ASSERT_EQ(ConvertGraphDefFile("future.pb", "out.pb"), absl::OkStatus());
  EXPECT_EQ(Get("out.pb"), Get("future.pb"));
}

}  // namespace
}  // namespace loopgrad::internal
