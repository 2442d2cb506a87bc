#include "loopgrad/formats/wiring.h"

#include <charconv>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/out_of_memory.h"

namespace loopgrad::internal {
namespace {

bool ParseIndex(std::string_view text, int& index) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  return error == std::errc() && end == text.end() && index >= 0;
}

}  // namespace

std::optional<InputName> InputName::Parse(std::string_view text) {
  if (text.starts_with('^')) return InputName{.node = text.substr(1), .is_control = true};
  const size_t first = text.find(':');
  InputName input{.node = text.substr(0, first)};
  if (first == std::string_view::npos) return input;
  const std::string_view rest = text.substr(first + 1);
  if (int index = 0; ParseIndex(rest, index)) {
    input.index = index;
    return input;
  }
  const size_t second = rest.find(':');
  input.output = rest.substr(0, second);
  if (!IsReadableNodeName(input.output)) return std::nullopt;
  if (second != std::string_view::npos && !ParseIndex(rest.substr(second + 1), input.index)) return std::nullopt;
  return input;
}

bool IsReadableNodeName(std::string_view name) {
  return name.starts_with('_') ? IsValidNodeName(Text("a", name)) : IsValidNodeName(name);
}

std::string Describe(const proto::NodeDef& node) { return Text(Printable(node.op()), " ", Quoted(node.name())); }

absl::StatusOr<Wiring> Wiring::Create(const NodeDefs& nodes, bool in_function) {
  Wiring wiring(nodes, in_function);
  KeepHeadroom(0, nodes.size());
  wiring.positions_.reserve(nodes.size());
  for (int position = 0; position < nodes.size(); ++position) {
    const proto::NodeDef& node = nodes[position];
    if (!IsReadableNodeName(node.name())) {
      return InvalidArgument(Describe(node), ": a node's name must be made of letters, digits and _ . / - >");
    }
    if (node.op().empty()) return InvalidArgument("the node ", Quoted(node.name()), " has no op");
    if (!wiring.positions_.emplace(node.name(), position).second) {
      return InvalidArgument("two nodes are called ", Quoted(node.name()));
    }
    std::vector<InputName>& inputs = wiring.inputs_.emplace_back();
    for (const std::string& text : node.input()) {
      const std::optional<InputName> input = InputName::Parse(text);
      if (!input || (!in_function && !input->output.empty())) {
        return InvalidArgument(Describe(node), ": its input ", Quoted(text), " is not the name of a tensor");
      }
      inputs.push_back(*input);
    }
  }
  return wiring;
}

int Wiring::Producer(const InputName& input) const {
  if (in_function_ && !input.is_control && input.output.empty()) return kNotANode;
  const auto found = positions_.find(input.node);
  return found == positions_.end() ? kNotANode : found->second;
}

absl::StatusOr<std::vector<int>> Wiring::Sort() const {
  enum class Mark : uint8_t { kNew, kOpen, kDone };
  std::vector<Mark> marks(inputs_.size(), Mark::kNew);
  std::vector<int> order;
  std::vector<std::pair<int, size_t>> stack;  // A node, and how many of its inputs were followed.
  for (int root = 0; root < nodes_->size(); ++root) {
    if (marks[root] == Mark::kNew) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      const int position = stack.back().first;
      const size_t edge = stack.back().second++;
      marks[position] = Mark::kOpen;
      if (edge == inputs_[position].size()) {
        marks[position] = Mark::kDone;
        order.push_back(position);
        stack.pop_back();
        continue;
      }
      const int producer = Producer(inputs_[position][edge]);
      if (producer == kNotANode || marks[producer] == Mark::kDone) continue;
      if (marks[producer] == Mark::kOpen) {
        return InvalidArgument(Describe((*nodes_)[position]), ": it lies on a cycle, through its input ",
                               Quoted((*nodes_)[producer].name()));
      }
      stack.emplace_back(producer, 0);
    }
  }
  return order;
}

}  // namespace loopgrad::internal
