#include "loopgrad/compiler/ir/accesses.h"

#include <algorithm>

namespace loopgrad::internal::native {

void ForEachAccess(Program& program, Statement& statement, absl::FunctionRef<void(const Access&)> visit) {
  const auto read = [&](Address& address, const View* view = nullptr) { visit({address, true, false, false, view}); };
  const auto write = [&](Address& address, bool defines, const View* view = nullptr) {
    visit({address, false, true, defines, view});
  };
  const auto update = [&](Address& address) { visit({address, true, true}); };
  for (Kernel& kernel : KernelsOf(statement)) {
    for (Term& term : kernel.terms) {
      if (term.has_storage()) read(term.view.start, term.is_plain_load() ? &term.view : nullptr);
    }
    for (Kernel::Output& output : kernel.outputs) {
      const View* view = output.scatter == kNone ? &output.view : nullptr;
      output.combine ? update(output.view.start) : write(output.view.start, output.defines, view);
    }
  }
  std::visit(Overloaded{[&](Compute& compute) {
                          Instruction& instruction = program.values[compute.value];
                          if (instruction.has_storage()) read(instruction.address);
                        },
                        [&](Store& store) { write(store.address, store.defines); },
                        [&](Product& product) {
                          read(product.a.start);
                          read(product.b.start);
                          if (product.addend) read(product.addend->start, &*product.addend);
                          write(product.out.start, product.defines, &product.out);
                          if (product.packed.storage != kNone) write(product.packed, true);
                        },
                        [&](Factor& factor) {
                          update(factor.matrices);
                          update(factor.sides);
                        },
                        [&](Extern& call) {
                          for (int i = 0; i < std::ssize(call.buffers); ++i) {
                            i < call.input_count ? read(call.buffers[i].start) : write(call.buffers[i].start, true);
                          }
                        },
                        [&](Copy& copy) {
                          read(copy.from);
                          write(copy.to, true);
                        },
                        [&](Reserve& reserve) { write(reserve.list, reserve.bound != kNone); },
                        [&](Append& append) { update(append.tape); }, [&](Seek& seek) { update(seek.tape); },
                        [&](Draw& draw) {
                          if (draw.position.storage != kNone) update(draw.position);
                        },
                        [&](Parallel& parallel) {
                          for (Address& input : parallel.inputs) read(input);
                          for (auto& [address, defines] : parallel.outputs) visit({address, !defines, true, defines});
                        },
                        [&](HostCall& call) {
                          for (HostCall::Input& input : call.inputs) read(input.address);
                          for (Address& output : call.outputs) write(output, true);
                        },
                        [](auto&) {}},
             statement.held);
}

absl::Span<Kernel> KernelsOf(Statement& statement) {
  if (auto* tiles = statement.As<Tiles>()) return absl::MakeSpan(tiles->kernels);
  return {statement.As<Kernel>(), statement.As<Kernel>() ? size_t{1} : 0};
}

void ForEachOperand(Program& program, Statement& statement, absl::FunctionRef<void(ValueId&)> visit) {
  const auto all = [&](auto& values) {
    for (ValueId& value : values) visit(value);
  };
  const auto if_set = [&](ValueId& value) {
    if (value != kNone) visit(value);
  };
  ForEachAccess(program, statement, [&](const Access& access) { all(access.address.indices); });
  for (Kernel& kernel : KernelsOf(statement)) {
    for (Term& term : kernel.terms) {
      if (term.operation.code != Opcode::kScalar) continue;
      auto scalar = static_cast<ValueId>(term.operation.immediate);
      visit(scalar);
      term.operation.immediate = scalar;
    }
  }
  std::visit(Overloaded{[&](Compute& compute) { all(program.values[compute.value].operands); },
                        [&](Store& store) { visit(store.value); },
                        [&](Check& check) {
                          visit(check.condition);
                          all(check.details);
                        },
                        [&](Copy& copy) { if_set(copy.length); },
                        [&](Reserve& reserve) {
                          for (ValueId* value : {&reserve.length, &reserve.bound, &reserve.zeros_from}) if_set(*value);
                        },
                        [&](Seek& seek) { visit(seek.position); },
                        [&](Parallel& parallel) {
                          visit(parallel.count);
                          visit(parallel.length);
                        },
                        [&](HostCall& call) { if_set(call.rows); },
                        [&](Loop& loop) {
                          all(loop.initial);
                          visit(loop.keep_going);
                          if_set(loop.trips);
                          all(loop.next);
                        },
                        [&](Switch& choice) {
                          visit(choice.selector);
                          for (Switch::Branch& branch : choice.branches) all(branch.results);
                        },
                        [](auto&) {}},
             statement.held);
}

void ForEachBlock(Statement& statement, absl::FunctionRef<void(Block&)> visit) {
  if (auto* loop = statement.As<Loop>()) {
    visit(loop->condition);
    visit(loop->body);
  } else if (auto* choice = statement.As<Switch>()) {
    for (Switch::Branch& branch : choice->branches) visit(branch.block);
  } else if (auto* routine = statement.As<Routine>()) {
    visit(routine->body);
  }
}

void ForEachWithin(Statement& statement, absl::FunctionRef<void(Statement&)> visit) {
  visit(statement);
  ForEachBlock(statement, [&](Block& block) { ForEachWithin(block, visit); });
}

void ForEachWithin(Block& block, absl::FunctionRef<void(Statement&)> visit) {
  for (Statement& statement : block) ForEachWithin(statement, visit);
}

void ExpandEach(Block& block, absl::FunctionRef<void(Statement&, Block&, Block&)> visit) {
  Block expanded;
  for (Statement& statement : block) {
    Block after;
    ForEachBlock(statement, [&](Block& inner) { ExpandEach(inner, visit); });
    visit(statement, expanded, after);
    expanded.push_back(std::move(statement));
    std::ranges::move(after, std::back_inserter(expanded));
  }
  block = std::move(expanded);
}

std::vector<int> CountAccesses(Program& program) {
  std::vector<int> counts(program.storages.size());
  ForEachWithin(program.body, [&](Statement& statement) {
    ForEachAccess(program, statement, [&](const Access& access) { ++counts[access.address.storage]; });
  });
  return counts;
}

Kernel CopyKernel(const Program& program, const Address& from, const Address& to) {
  const Storage& storage = program.storages[to.storage];
  return {.shape = {storage.size},
          .terms = {{.operation = {Opcode::kLoad, storage.dtype}, .view = {from, {1}}}},
          .outputs = {{.term = 0, .view = {to, {1}}, .defines = true}}};
}

bool IsContiguousCopy(const Kernel& kernel) {
  const Kernel::Output& output = kernel.outputs[0];
  if (kernel.terms.size() != 1 || !kernel.terms[0].is_plain_load() || output.combine || output.scatter != kNone)
    return false;
  Kernel copy = kernel;
  if (output.view.strides.back() != 1) MoveAxis(copy, copy.shape.size() - 1, 0);
  return IsContiguous(copy.outputs[0].view, copy.shape) && IsContiguous(copy.terms[0].view, copy.shape);
}

double WorkOf(const Product& product) {
  return static_cast<double>((ElementCount(product.batch) * product.rows * product.columns).typical()) *
         static_cast<double>(product.depth.typical());
}

bool Scatters(const Kernel& kernel) {
  return std::ranges::any_of(kernel.outputs, [](const Kernel::Output& output) { return output.scatter != kNone; });
}

bool Gathers(const Kernel& kernel) {
  return std::ranges::any_of(kernel.terms, [](const Term& term) { return term.is_load() && !term.operands.empty(); });
}

void ForEachView(Kernel& kernel, absl::FunctionRef<void(View&)> visit) {
  for (Term& term : kernel.terms) {
    if (term.has_view()) visit(term.view);
  }
  for (Kernel::Output& output : kernel.outputs) visit(output.view);
}

bool Reshape(Kernel& kernel, const Dims& shape) {
  std::vector<std::optional<View>> views;
  ForEachView(kernel, [&](View& view) { views.push_back(Reshaped(view, kernel.shape, shape)); });
  if (std::ranges::count(views, false, &std::optional<View>::has_value) > 0) return false;
  auto next = views.begin();
  ForEachView(kernel, [&](View& view) { view = **next++; });
  kernel.shape = shape;
  return true;
}

bool GiveOneShape(Kernel& first, Kernel& second) {
  if (ElementCount(first.shape) != ElementCount(second.shape)) return false;
  return first.shape == second.shape || Reshape(second, first.shape) || Reshape(first, second.shape);
}

void MoveAxis(Kernel& kernel, size_t from, size_t to) {
  const auto move = [&](auto& list) {
    if (list.empty()) return;
    const auto moved = list[from];
    list.erase(list.begin() + from);
    list.insert(list.begin() + to, moved);
  };
  move(kernel.shape);
  ForEachView(kernel, [&](View& view) {
    move(view.strides);
    move(view.bounds);
  });
}

void MergeAxes(Kernel& kernel) {
  for (size_t axis = kernel.shape.size() - 1; axis > 0; --axis) {
    Dims shape = kernel.shape;
    shape[axis - 1] *= shape[axis];
    shape.erase(shape.begin() + axis);
    Reshape(kernel, shape);
  }
}

void SimplifyTerms(Kernel& kernel) {
  std::vector<int*> roots;
  for (Kernel::Output& output : kernel.outputs) {
    roots.push_back(&output.term);
    if (output.scatter != kNone) roots.push_back(&output.scatter);
  }
  std::vector<int> prefetches;
  for (int i = 0; i < std::ssize(kernel.terms); ++i) {
    if (kernel.terms[i].operation.code == Opcode::kPrefetch) prefetches.push_back(i);
  }
  for (int& prefetch : prefetches) roots.push_back(&prefetch);
  SimplifyTerms(kernel.terms, roots);
}

Dim ResultCount(const Kernel& kernel, const Kernel::Output& output) {
  Dim count = 1;
  for (size_t axis = 0; axis < kernel.shape.size(); ++axis)
    count += (kernel.shape[axis] - 1) * output.view.strides[axis];
  return count;
}

Kernel Combining(const Program& program, const PartialResults& room) {
  const DType dtype = program.storages[room.partial.start.storage].dtype;
  const DType result_dtype = program.storages[room.result.start.storage].dtype;
  Formula terms = {{.operation = {Opcode::kLoad, dtype}, .view = room.partial}};
  if (dtype != result_dtype) terms.push_back({.operation = {Opcode::kCast, result_dtype}, .operands = {0}});
  const Kernel::Output combined{
      .term = static_cast<int>(terms.size()) - 1, .view = room.result, .combine = room.combine};
  return {room.shape, terms, {combined}};
}

void FillThenCombine(const Program& program, const PartialResults& room, Block& before, Block& after) {
  const DType dtype = program.storages[room.partial.start.storage].dtype;
  const Kernel::Output filled{.term = 0, .view = room.partial, .defines = true};
  before.push_back({Kernel{room.shape, {{IdentityOf(room.combine, dtype)}}, {filled}}});
  after.insert(after.begin(), {Combining(program, room)});
}

}  // namespace loopgrad::internal::native
