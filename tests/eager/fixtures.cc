#include "tests/eager/fixtures.h"

#include "loopgrad/eager/ledger.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::testing {

using internal::Counted;

NoGarbage::NoGarbage() {
  internal::census_is_open = true;
  tensors_ = tensors();
  graphs_ = graphs();
  notes_ = notes();
}

NoGarbage::~NoGarbage() {
  EXPECT_EQ(tensors(), 0) << "tensors outlive the test";
  EXPECT_EQ(graphs(), 0) << "graphs outlive the test";
  EXPECT_EQ(notes(), 0) << "tape entries or tangents outlive the test";
  EXPECT_FALSE(IsRecording());
}

int64_t NoGarbage::tensors() const { return Counted<internal::TensorState>::alive() - tensors_; }
int64_t NoGarbage::graphs() const { return Counted<internal::FuncGraph>::alive() - graphs_; }
int64_t NoGarbage::notes() const { return Counted<internal::Note>::alive() - notes_; }

std::ostream& operator<<(std::ostream& out, Mode mode) {
  return out << (mode == Mode::kEager ? "Eager" : (mode == Mode::kGraph ? "Graph" : "Jit"));
}

void EveryMode::Expect(const std::function<Tensors()>& body, const std::vector<Numbers>& expected) {
  const absl::StatusOr<Tensors> results = Run([&] {
    Tensors all = body();
    EXPECT_EQ(all.size(), expected.size());
    for (size_t i = 0; i < all.size() && i < expected.size(); ++i) {
      EXPECT_EQ(all[i].defined(), !expected[i].empty()) << "result " << i;
      all[i] = all[i].defined() ? Reshape(all[i], {-1}) : Zeros({0});
    }
    return all;
  });
  ASSERT_TRUE(results.ok()) << results.status();
  for (size_t i = 0; i < results->size() && i < expected.size(); ++i) {
    EXPECT_TRUE(Is((*results)[i], expected[i])) << "result " << i;
  }
}

absl::StatusOr<Tensors> EveryMode::Run(const std::function<Tensors()>& body) {
  if (GetParam() == Mode::kEager) return body();
  if (GetParam() == Mode::kJit) return Jit(body)();
  Graph graph;
  std::vector<std::string> fetches;
  initializers_.clear();
  {
    const GraphScope scope(graph);
    for (const Tensor& result : body()) fetches.push_back(result.name());
  }
  Session session(graph);
  LG_RETURN_IF_ERROR(session.Run({}, {}, initializers_).status());
  return session.Run({}, fetches);
}

Tensor EveryMode::Input(const Shape& shape, const Numbers& values) {
  return NewVariable(shape, values, {.trainable = false}).Read();
}

Variable EveryMode::NewVariable(const Shape& shape, const Numbers& values, const VariableOptions& options) {
  // A Jit function captures its variables.
  std::optional<internal::Context> outside;
  if (GetParam() == Mode::kJit) outside.emplace(nullptr);
  Variable variable("v" + std::to_string(count_++), Of(shape, values), options);
  initializers_.push_back(variable.initializer().name());
  return variable;
}

}  // namespace loopgrad::testing
