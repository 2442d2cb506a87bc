// A Program as text.

#include "absl/strings/str_join.h"
#include "loopgrad/compiler/ir/program.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

class Printer {
 public:
  explicit Printer(const Program& program, size_t depth = 0) : program_(program), depth_(depth) {}

  std::string Run() && {
    Print(program_.body);
    return std::move(text_);
  }

 private:
  template <typename... Pieces>
  void Line(const Pieces&... pieces) {
    text_ += Text(std::string(2 * depth_, ' '), pieces..., "\n");
  }

  void Print(const Block& block) {
    for (const Statement& statement : block)
      std::visit([this](const auto& held) { this->Print(held); }, statement.held);
  }

  void Nested(const Block& block, std::string_view last_word, absl::Span<const ValueId> values) {
    ++depth_;
    Print(block);
    if (!values.empty()) Line(last_word, " ", Names(values));
    --depth_;
  }

  static std::string Number(const Operation& constant) {
    return IsFloat(constant.dtype) ? Text(FloatOf(constant)) : Text(constant.immediate);
  }

  std::string Name(ValueId value) const {
    const Operation& operation = program_.values[value].operation;
    return operation.code == Opcode::kConstant ? Number(operation) : Text("%", value);
  }

  std::string Names(absl::Span<const ValueId> values) const {
    return absl::StrJoin(values, ", ", [&](std::string* out, ValueId value) { *out += Name(value); });
  }

  std::string Name(const Address& address) const {
    static constexpr const char* kKinds[] = {"buffer", "argument", "result", "constant", "list", "box", "tape"};
    std::string text;
    if (address.storage != kNone)
      text = Text(kKinds[static_cast<int>(program_.storages[address.storage].kind)], address.storage);
    for (ValueId index : address.indices) text += Text("+", Name(index));
    return address.offset == 0 ? text : Text(text, address.offset.typical() > 0 ? "+" : "", address.offset);
  }

  std::string Name(const View& view) const {
    std::string text = Name(view.start) + DimsText(view.strides);
    for (const auto& [begin, end] : view.bounds) text += Text(" ", begin, ":", end);
    return text;
  }

  std::string Name(const Term& term) const {
    if (term.operation.code == Opcode::kConstant) return Number(term.operation);
    if (term.operation.code == Opcode::kScalar) return Name(static_cast<ValueId>(term.operation.immediate));
    std::string text = Text(NameOf(term.operation.code), term.has_view() ? " " + Name(term.view) : "");
    for (int operand : term.operands) text += Text(" t", operand);
    return text;
  }

  const char* VariationOf(ValueId value) const {
    static constexpr const char* kVariations[] = {"", " consecutive", " varying"};
    return program_.variations.empty() ? "" : kVariations[static_cast<int>(program_.variations[value])];
  }

  void Print(const Compute& compute) {
    const Instruction& instruction = program_.values[compute.value];
    const Opcode code = instruction.operation.code;
    Line(Name(compute.value), ": ", ShortName(instruction.operation.dtype),
         instruction.lanes > 1 ? Text("x", instruction.lanes) : "", VariationOf(compute.value), " = ", NameOf(code),
         " ", instruction.has_storage() ? Name(instruction.address) : Names(instruction.operands),
         code == Opcode::kExtract ? Text(", ", instruction.operation.immediate) : "",
         code == Opcode::kSize ? instruction.address.offset.ToString() : "");
  }

  void Print(const Store& store) { Line("store ", Name(store.address), " = ", Name(store.value)); }
  void Print(const Check& check) { Line("check ", Name(check.condition)); }
  void Print(const Factor& factor) { Line("factor ", Name(factor.matrices), ", ", Name(factor.sides)); }
  void Print(const Extern& call) {
    std::string text = Text("extern ", call.call.symbol);
    for (const Extern::Buffer& buffer : call.buffers) text += Text(" ", Name(buffer.start));
    Line(text);
  }
  void Print(const Copy& copy) { Line("copy ", Name(copy.to), " = ", Name(copy.from)); }
  void Print(const Reserve& reserve) {
    Line("reserve ", Name(reserve.list), ", ", Name(reserve.length), reserve.zeros_from == kNone ? "" : " with zeros");
  }

  void Print(const Append& append) { Line(Name(append.record), " = append ", Name(append.tape)); }
  void Print(const Seek& seek) { Line(Name(seek.record), " = seek ", Name(seek.tape), ", ", Name(seek.position)); }

  void Print(const Draw& draw) { Line(Name(draw.result), " = draw ", Name(draw.position)); }

  void Print(const Parallel& parallel) {
    std::string text = Text("parallel ", Name(parallel.count), " by ", Name(parallel.length), " on ",
                            parallel.worker->lanes, " lanes");
    for (const Address& input : parallel.inputs) text += Text(" ", Name(input));
    for (const Parallel::Output& output : parallel.outputs) text += Text(" -> ", Name(output.address));
    Line(text);
    text_ += Printer(*parallel.worker, depth_ + 1).Run();
  }

  static std::string Parts(int parts) { return parts > 1 ? Text(" in ", parts, " parts") : ""; }

  void Print(const Kernel& kernel) {
    Line("kernel ", DimsText(kernel.shape), Parts(kernel.parts));
    for (size_t i = 0; i < kernel.terms.size(); ++i) Line("  t", i, " = ", Name(kernel.terms[i]));
    for (const Kernel::Output& output : kernel.outputs) {
      Line("  ", Name(output.view), output.scatter == kNone ? "" : Text(" t", output.scatter), " ",
           output.combine ? NameOf(*output.combine) : "", output.widens ? "= widened t" : "= t", output.term);
    }
  }

  void Print(const Tiles& tiles) {
    std::string text = Text("tiles of ", tiles.tile, Parts(tiles.parts));
    for (const Tiles::Window& window : tiles.windows) text += Text(" window ", Name(Address{window.buffer}));
    Line(text);
    ++depth_;
    for (const Kernel& kernel : tiles.kernels) Print(kernel);
    --depth_;
  }

  void Print(const Product& product) {
    Line("product ", DimsText({product.rows, product.depth, product.columns}), Parts(product.parts), " ",
         Name(product.out), " = ", Name(product.a), " * ", product.packs ? "packed " : "", Name(product.b),
         product.addend ? " + " + Name(*product.addend) : "");
  }

  void Print(const HostCall& call) {
    static constexpr const char* kKinds[] = {"", "box", "rows", "branch", "borrow", "return", "stream"};
    const bool is_kernel = call.kind == HostCall::Kind::kKernel;
    std::string text = Text("host ", is_kernel ? call.node->op_name() : kKinds[static_cast<int>(call.kind)]);
    for (const HostCall::Input& input : call.inputs)
      text += Text(input.is_last_use ? " move " : " ", Name(input.address));
    for (const Address& output : call.outputs) text += Text(" -> ", Name(output));
    Line(text);
  }

  void Print(const Loop& loop) {
    Line("loop (", Names(loop.variables), ") from (", Names(loop.initial), ") gives (", Names(loop.results), ")");
    Nested(loop.condition, loop.trips == kNone ? "while" : "trips",
           {loop.trips == kNone ? loop.keep_going : loop.trips});
    Nested(loop.body, "next", loop.next);
  }

  void Print(const Switch& choice) {
    Line("switch ", Name(choice.selector), " gives (", Names(choice.results), ")");
    for (const Switch::Branch& branch : choice.branches) {
      Line("branch");
      Nested(branch.block, "yield", branch.results);
    }
  }

  void Print(const Routine& routine) {
    Line("routine");
    Nested(routine.body, "", {});
  }

  const Program& program_;
  size_t depth_;
  std::string text_;
};

}  // namespace

std::string Program::ToString() const { return Printer(*this).Run(); }

}  // namespace loopgrad::internal::native
