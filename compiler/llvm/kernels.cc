// A kernel is a nest of loops over rows, and vector steps along each row.

#include "loopgrad/compiler/llvm/kernels.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "llvm/IR/Module.h"
#include "loopgrad/compiler/llvm/operations.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;

// In instructions for one element. A loop's own counting and branching weigh on a short body, and a tiny one takes
// less time than the addition that the next step waits for.
constexpr int kShortBody = 16;
constexpr int kTinyBody = 8;

// Whether `mask` is a constant with `bit` in each lane.
bool IsAll(const Value* mask, bool bit) {
  const auto* constant = llvm::dyn_cast<llvm::Constant>(mask);
  return constant != nullptr && (bit ? constant->isAllOnesValue() : constant->isNullValue());
}

// One step along a row, which takes `lanes` elements from `column` on.
struct Step {
  Value* column;
  int lanes;
  // The column of the first step in its loop. Cuts sees to it that a lane is within a load's bounds either in all the
  // steps of a loop or in none, so this constant decides for all.
  int64_t first_column;
  // Of a step near an end of a row whose length is known only at run time: the lanes that the row has. Else null.
  Value* mask = nullptr;
};

class KernelEmitter {
 public:
  KernelEmitter(Emitter& e, const Kernel& kernel, const Values& inputs, Value* part)
      : e_(e), kernel_(kernel), inputs_(inputs), part_(part), length_(kernel.shape.back()) {
    for (const Term& term : kernel.terms) {
      const bool moves =
          term.has_view() && (term.view.strides.back() != 0 || RowBounds(term.view) != Bounds{0, length_});
      varies_.push_back(moves || std::ranges::any_of(term.operands, [&](int operand) { return varies_[operand]; }));
    }
    lanes_ = ChooseLanes();
  }

  void EmitPart() {
    if (kernel_.parts > 1)
      range_ = PartOf(e_, kernel_.split_length(), kernel_.splits_rows() ? lanes_ : 1, part_, kernel_.parts);
    EmitRows();
  }

  void EmitTile(Range range, int64_t tile) {
    range_ = range;
    if (kernel_.splits_rows()) lanes_ = static_cast<int>(std::min<int64_t>(lanes_, tile));
    EmitRows();
  }

 private:
  void EmitRows() {
    const int axis = static_cast<int>(indices_.size());
    if (axis + 1 == std::ssize(kernel_.shape)) return EmitRow();
    const auto [begin, end] =
        range_ && axis == kernel_.split_axis ? *range_ : Range{e_.Int(0), e_.Int(kernel_.shape[axis])};
    e_.For(begin, end, 1, [&](Value* index) {
      indices_.push_back(index);
      EmitRows();
      indices_.pop_back();
    });
  }

  // Those of `columns` that this part or tile is to do.
  Range Own(Range columns) {
    if (!range_ || !kernel_.splits_rows()) return columns;
    return {e_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, columns.begin, range_->begin),
            e_.Least(columns.end, range_->end)};
  }

  Bounds RowBounds(const View& view) const { return view.bounds.empty() ? Bounds{0, length_} : view.bounds.back(); }
  DType DTypeOf(const Kernel::Output& output) const { return kernel_.terms[output.term].operation.dtype; }
  bool ScattersAlongRow(const Kernel::Output& output) const {
    return output.scatter != kNone && varies_[output.scatter];
  }
  bool ReducesRow(const Kernel::Output& output) const {
    return output.combine && output.view.strides.back() == 0 && !ScattersAlongRow(output);
  }

  bool SumsLongRow(const Kernel::Output& output) const {
    return ReducesRow(output) && output.combine == Opcode::kAdd && DTypeOf(output) == kFloat32 &&
           length_.most() > kMaxFloat32Chain * lanes_;
  }

  // The elements in one step: a register's worth of the widest dtype, or more or fewer as the body suggests.
  int ChooseLanes() const {
    int lanes = e_.target().lanes(kFloat32);
    bool by_lane = false;  // Whether some part of the body handles each lane by itself.
    bool is_bounded = false;
    for (size_t i = 0; i < kernel_.terms.size(); ++i) {
      const Term& term = kernel_.terms[i];
      if (!varies_[i]) continue;
      lanes = std::min(lanes, e_.target().lanes(term.operation.dtype));
      by_lane |= IsCall(term.operation.code) ||
                 (term.is_load() && (IsScattered(term.view.strides.back()) || !term.operands.empty()));
      is_bounded |= term.has_view() && RowBounds(term.view) != Bounds{0, length_};
    }
    bool reduces = false;
    for (const Kernel::Output& output : kernel_.outputs) {
      if (ScattersAlongRow(output) || (output.view.strides.back() == 0 && !output.combine)) return 1;
      by_lane |= output.view.strides.back() != 0 && output.view.strides.back() != 1;
      reduces |= ReducesRow(output);
      lanes = std::min(lanes, e_.target().lanes(DTypeOf(output)));
    }
    const int cost = CostOf(kernel_.terms);
    if (by_lane) {
      // More lanes would only lengthen that part, unless a long body makes up for it.
      lanes = std::min(lanes, cost > kShortBody ? 8 : 4);
    } else if (!is_bounded && cost <= kShortBody) {
      // Several registers at a time. With bounds, that would widen the slow steps at the edges.
      lanes *= reduces && cost <= kTinyBody ? 4 : 2;
    }
    return static_cast<int>(
        std::min<int64_t>(lanes, static_cast<int64_t>(std::bit_floor<uint64_t>(length_.typical()))));
  }

  Value* RowOffset(const View& view) {
    Value* offset = e_.Int(0);
    for (size_t axis = 0; axis < indices_.size(); ++axis) offset = e_.Plus(offset, indices_[axis], view.strides[axis]);
    return offset;
  }

  // Whether the bounds of a view are tested in each step, rather than settled by Cuts and GuardRow.
  bool IsTestedInSteps(const View& view) const {
    if (view.bounds.empty()) return false;
    return !KnownSizes({length_, view.strides.back(), view.bounds.back().begin, view.bounds.back().end});
  }

  // Null if every row is.
  Value* IsRowInside(const View& view) {
    Value* is_inside = nullptr;
    for (size_t axis = 0; axis < indices_.size() && !view.bounds.empty(); ++axis) {
      const auto [begin, end] = view.bounds[axis];
      if (begin == 0 && end == kernel_.shape[axis]) continue;
      Value* along = e_.CreateICmpULT(e_.CreateSub(indices_[axis], e_.Int(begin)), e_.Int(end - begin));
      is_inside = is_inside ? e_.CreateAnd(is_inside, along) : along;
    }
    return is_inside;
  }

  // A row that is out of bounds is read from zeros instead.
  Value* GuardRow(const Term& load, Value* row) {
    Value* is_inside = IsTestedInSteps(load.view) ? nullptr : IsRowInside(load.view);
    if (is_inside == nullptr) return row;
    const int64_t stride = load.view.strides.back().value();
    const int64_t span = std::abs(stride) * length_.value() + 1;
    auto* type = llvm::ArrayType::get(e_.getInt64Ty(), span);
    auto* zeros =
        llvm::cast<llvm::GlobalVariable>(e_.module().getOrInsertGlobal("loopgrad.zeros" + std::to_string(span), type));
    zeros->setInitializer(llvm::Constant::getNullValue(type));
    zeros->setLinkage(llvm::GlobalValue::InternalLinkage);
    return e_.CreateSelect(is_inside, row, e_.Offset(zeros, load.operation.dtype, stride < 0 ? span - 1 : 0));
  }

  // Whether a load is within its bounds either in all of the steps without a mask, or in none.
  bool EndsNearEdges(const View& view) const {
    const auto is_near = [&](Dim edge) { return edge.known() || (length_ - edge).known(); };
    return !length_.known() && lanes_ > 1 && is_near(RowBounds(view).begin) && is_near(RowBounds(view).end);
  }

  // Finds where each view's row starts, and evaluates the terms that are the same all along it.
  void StartRow() {
    rows_.assign(inputs_.size(), nullptr);
    are_rows_inside_.assign(kernel_.terms.size(), nullptr);
    uniform_.assign(kernel_.terms.size(), nullptr);
    for (size_t i = 0; i < kernel_.terms.size(); ++i) {
      const Term& term = kernel_.terms[i];
      if (term.operation.code == Opcode::kInside) {
        are_rows_inside_[i] = IsRowInside(term.view);
      } else if (term.has_view()) {
        if (IsTestedInSteps(term.view)) are_rows_inside_[i] = IsRowInside(term.view);
        Value* offset = RowOffset(term.view);
        if (!term.operands.empty() && !varies_[term.operands[0]]) offset = e_.Plus(offset, uniform_[term.operands[0]]);
        rows_[i] = term.operation.code == Opcode::kIndex
                       ? e_.Plus(inputs_[i], offset)
                       : GuardRow(term, e_.Offset(inputs_[i], term.operation.dtype, offset));
      }
      if (!varies_[i]) uniform_[i] = Evaluate(i, uniform_, {.column = e_.Int(0), .lanes = 1, .first_column = 0});
    }
    for (size_t k = 0; k < kernel_.outputs.size(); ++k) {
      const Kernel::Output& output = kernel_.outputs[k];
      Value* offset = e_.Plus(RowOffset(output.view), part_, output.part_stride);
      if (output.scatter != kNone && !varies_[output.scatter]) offset = e_.Plus(offset, uniform_[output.scatter]);
      rows_[kernel_.terms.size() + k] =
          e_.Offset(inputs_[kernel_.terms.size() + k], StoredDType(kernel_, output), offset);
    }
  }

  // The columns at which one loop along the row ends and the next begins. A step that a load's bound runs through gets
  // a loop to itself, as does the short step at the end.
  std::set<int64_t> Cuts() const {
    const int64_t length = length_.value();
    std::set<int64_t> cuts = {length / lanes_ * lanes_, length};
    for (const Term& term : kernel_.terms) {
      if (!term.has_view() || IsTestedInSteps(term.view)) continue;
      for (int64_t edge : {RowBounds(term.view).begin.value(), RowBounds(term.view).end.value()}) {
        cuts.insert({edge / lanes_ * lanes_, std::min((edge + lanes_ - 1) / lanes_ * lanes_, length)});
      }
    }
    cuts.erase(0);
    return cuts;
  }

  // For each output that reduces the row, a vector of partial results: over a whole row, or over one block of it.
  Values NewSums(bool of_whole_row) {
    Values sums;
    for (const Kernel::Output& output : kernel_.outputs) {
      const DType dtype = of_whole_row && SumsLongRow(output) ? kFloat64 : DTypeOf(output);
      if (ReducesRow(output)) sums.push_back(e_.Number(IdentityOf(*output.combine, dtype), lanes_));
    }
    return sums;
  }

  // The terms that are the same along the row, as vectors where a term that varies needs them so.
  Values SpreadUniformTerms(int lanes) {
    Values terms = uniform_;
    for (size_t i = 0; i < terms.size(); ++i) {
      for (int operand : kernel_.terms[i].operands) {
        if (varies_[i] && !varies_[operand]) terms[operand] = e_.Spread(terms[operand], lanes);
      }
    }
    return terms;
  }

  void EmitBetweenCuts(Values& sums) {
    int64_t begin = 0;
    for (int64_t end : Cuts()) {
      const int lanes = static_cast<int>(std::min<int64_t>(lanes_, end - begin));
      EmitSteps(SpreadUniformTerms(lanes), begin, e_.Int((end - begin) / lanes), lanes, sums);
      begin = end;
    }
  }

  // The steps that an end of the row or a bound near it runs through have masks, and come last.
  void EmitWithMaskedEnds(Values& sums) {
    int64_t head = 0;
    int64_t tail = 0;
    for (const Term& term : kernel_.terms) {
      if (!term.has_view() || !EndsNearEdges(term.view)) continue;
      for (const Dim edge : {RowBounds(term.view).begin, RowBounds(term.view).end}) {
        edge.known() ? head = std::max(head, edge.value()) : tail = std::max(tail, (length_ - edge).value());
      }
    }
    const int64_t head_steps = (head + lanes_ - 1) / lanes_;
    const Values terms = SpreadUniformTerms(lanes_);
    Value* between = e_.CreateSDiv(e_.Int(length_ - tail - head_steps * lanes_), e_.Int(lanes_));
    between = e_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, between, e_.Int(0));
    EmitSteps(terms, head_steps * lanes_, between, lanes_, sums);
    if (lanes_ == 1) return;
    Value* others = e_.CreateSub(e_.CreateUDiv(e_.Int(length_ + (lanes_ - 1)), e_.Int(lanes_)), between);
    e_.For(e_.Int(0), others, 1, sums, [&](Value* i) {
      Value* number = head_steps == 0
                          ? e_.Plus(i, between)
                          : e_.CreateSelect(e_.CreateICmpSLT(i, e_.Int(head_steps)), i, e_.Plus(i, between));
      Value* column = e_.Plus(e_.Int(0), number, lanes_);
      const auto emit_step = [&](Value* /*column*/) {
        EmitStep(terms, {column, lanes_, 0, e_.LanesBelow(e_.Int(0), e_.CreateSub(e_.Int(length_), column), lanes_)},
                 sums);
      };
      if (!range_ || !kernel_.splits_rows()) return emit_step(column);
      const Range own = Own({column, e_.Plus(column, e_.Int(1))});
      e_.For(own.begin, own.end, 1, sums, emit_step);
    });
  }

  void EmitRow() {
    StartRow();
    Values sums = NewSums(/*of_whole_row=*/true);
    length_.known() ? EmitBetweenCuts(sums) : EmitWithMaskedEnds(sums);
    auto sum = sums.begin();
    for (size_t k = 0; k < kernel_.outputs.size(); ++k) {
      if (ReducesRow(kernel_.outputs[k]))
        Write(kernel_.outputs[k], rows_[kernel_.terms.size() + k], Fold(kernel_.outputs[k], *sum++));
    }
  }

  // A row with a long float32 sum goes block by block, each with sums of its own.
  void EmitSteps(const Values& terms, int64_t first_column, Value* count, int lanes, Values& sums) {
    const auto steps = [&](Value* from, Value* to, Values& into) {
      e_.For(from, to, lanes, into, [&](Value* column) { EmitStep(terms, {column, lanes, first_column}, into); });
    };
    const Range own = Own({e_.Int(first_column), e_.Plus(e_.Int(first_column), count, lanes)});
    if (std::ranges::none_of(kernel_.outputs, [&](const Kernel::Output& output) { return SumsLongRow(output); }))
      return steps(own.begin, own.end, sums);
    const int64_t block = kMaxFloat32Chain * lanes;
    e_.For(own.begin, own.end, block, sums, [&](Value* first) {
      Value* next = e_.Plus(first, e_.Int(block));
      Values of_block = NewSums(/*of_whole_row=*/false);
      steps(first, e_.Least(next, own.end), of_block);
      size_t k = 0;
      for (const Kernel::Output& output : kernel_.outputs) {
        if (!ReducesRow(output)) continue;
        sums[k] = Combine(output, sums[k], of_block[k]);
        ++k;
      }
    });
  }

  void EmitStep(Values terms, const Step& step, Values& sums) {
    for (size_t i = 0; i < terms.size(); ++i) {
      if (varies_[i]) terms[i] = Evaluate(i, terms, step);
    }
    auto sum = sums.begin();
    for (size_t k = 0; k < kernel_.outputs.size(); ++k) {
      const Kernel::Output& output = kernel_.outputs[k];
      Value* value = e_.Spread(terms[output.term], step.lanes);
      if (ReducesRow(output)) {
        if (step.mask)
          value = e_.CreateSelect(step.mask, value, e_.Number(IdentityOf(*output.combine, DTypeOf(output)), lanes_));
        *sum = Combine(output, *sum, Widen(output, value));
        ++sum;
        continue;
      }
      const Dim stride = output.view.strides.back();
      Value* offset = e_.Plus(ScattersAlongRow(output) ? terms[output.scatter] : e_.Int(0), step.column, stride);
      const DType dtype = StoredDType(kernel_, output);
      Value* place = e_.Offset(rows_[terms.size() + k], dtype, offset);
      if (step.mask) {
        if (output.combine) value = Combine(output, e_.LoadWhere(step.mask, place, dtype, stride), value);
        e_.StoreWhere(step.mask, place, value, stride);
        continue;
      }
      if (stride == 1) {
        Write(output, place, value);
        continue;
      }
      for (int lane = 0; lane < step.lanes; ++lane) {
        Write(output, e_.Offset(place, dtype, lane * stride), e_.Lane(value, lane));
      }
    }
  }

  Value* Evaluate(size_t i, const Values& terms, const Step& step) {
    const Term& term = kernel_.terms[i];
    Values operands;
    for (int operand : term.operands) operands.push_back(terms[operand]);
    switch (term.operation.code) {
      case Opcode::kConstant:
        return e_.Number(term.operation);
      case Opcode::kScalar:
        return inputs_[i];
      case Opcode::kLoad:
        return Read(i, !operands.empty() && varies_[term.operands[0]] ? operands[0] : nullptr, step);
      case Opcode::kIndex: {
        const Dim stride = term.view.strides.back();
        for (int lane = 0; lane < step.lanes; ++lane) operands.push_back(e_.Int(lane * stride));
        return e_.CreateAdd(e_.Spread(e_.Plus(rows_[i], step.column, stride), step.lanes), e_.Pack(operands));
      }
      case Opcode::kInside:
        return LanesInside(i, step);
      case Opcode::kSelect:
        // Away from its seams, a concatenation is just one of its pieces.
        if (IsAll(operands[0], true)) return operands[1];
        if (IsAll(operands[0], false)) return operands[2];
        [[fallthrough]];
      default:
        return EmitOperation(e_, term.operation, operands);
    }
  }

  // The lanes that lie within the bounds of term i, apart from what GuardRow sees to. It is a constant where it can be.
  Value* LanesInside(size_t i, const Step& step) {
    const View& view = kernel_.terms[i].view;
    const auto [begin, end] = RowBounds(view);
    Value* mask = nullptr;
    if (view.bounds.empty()) {
      mask = step.mask ? step.mask : e_.Number(ConstantOf(kBool, 1), step.lanes);
    } else if (!IsTestedInSteps(view)) {
      Values lanes;
      for (int64_t column = step.first_column; column < step.first_column + step.lanes; ++column)
        lanes.push_back(e_.getInt1(column >= begin.value() && column < end.value()));
      mask = e_.Pack(lanes);
    } else if (step.mask == nullptr && step.lanes > 1 && EndsNearEdges(view)) {
      mask = e_.Number(ConstantOf(kBool, begin.known() && !end.known() ? 1 : 0), step.lanes);
    } else {
      mask = e_.LanesBelow(e_.CreateSub(step.column, e_.Int(begin)), e_.Int(end - begin), step.lanes);
    }
    Value* row = are_rows_inside_[i];
    return row == nullptr || IsAll(mask, false) ? mask : e_.CreateAnd(e_.Spread(row, step.lanes), mask);
  }

  // Load i, with zeros outside its bounds. `offsets` is null unless it gathers.
  Value* Read(size_t i, Value* offsets, const Step& step) {
    const int lanes = step.lanes;
    const DType dtype = kernel_.terms[i].operation.dtype;
    const Dim stride = kernel_.terms[i].view.strides.back();
    Value* place = e_.Offset(rows_[i], dtype, e_.Plus(e_.Int(0), step.column, stride));
    Value* zeros = e_.Number(ConstantOf(dtype, 0), lanes);
    Value* mask = LanesInside(i, step);
    if (IsAll(mask, false)) return zeros;
    if (IsAll(mask, true) && offsets == nullptr) {
      if (stride == 1 || lanes == 1) return e_.Load(place, dtype, lanes);
      if (stride == -1) return e_.CreateVectorReverse(e_.Load(e_.Offset(place, dtype, 1 - lanes), dtype, lanes));
    }
    if (!llvm::isa<llvm::Constant>(mask) || (stride == 1 && offsets == nullptr && dtype != kBool))
      return e_.LoadWhere(mask, place, dtype, stride, offsets);
    Values scalars(lanes, e_.Lane(zeros, 0));
    for (int lane = 0; lane < lanes; ++lane) {
      if (IsAll(e_.Lane(mask, lane), false)) continue;
      Value* offset = e_.Plus(offsets ? e_.Lane(offsets, lane) : e_.Int(0), e_.Int(lane * stride));
      scalars[lane] = e_.Load(e_.Offset(place, dtype, offset), dtype);
    }
    return e_.Pack(scalars);
  }

  // In the precision of `a`.
  Value* Combine(const Kernel::Output& output, Value* a, Value* b) {
    if (b->getType() != a->getType()) b = e_.CreateFPCast(b, a->getType());
    return EmitOperation(e_, {*output.combine, DTypeOf(output), 0, /*may_fuse=*/true}, {a, b});
  }

  void Write(const Kernel::Output& output, Value* place, Value* value) {
    if (output.combine)
      value = Combine(output, e_.Load(place, StoredDType(kernel_, output), Emitter::LanesOf(value)), value);
    e_.Store(place, value);
  }

  // The end of a row, filled up with what changes no sum.
  Value* Widen(const Kernel::Output& output, Value* value) {
    const int lanes = Emitter::LanesOf(value);
    if (lanes == lanes_) return value;
    const Operation identity = IdentityOf(*output.combine, DTypeOf(output));
    if (lanes == 1) return e_.CreateInsertElement(e_.Number(identity, lanes_), value, uint64_t{0});
    std::vector<int> picks(lanes_, lanes);
    std::iota(picks.begin(), picks.begin() + lanes, 0);
    return e_.CreateShuffleVector(value, e_.Number(identity, lanes), picks);
  }

  // Combines the lanes of `sum` into a scalar.
  Value* Fold(const Kernel::Output& output, Value* sum) {
    for (int half = lanes_ / 2; half > 0; half /= 2) {
      const auto from = [&](int first) {
        std::vector<int> picks(half);
        std::iota(picks.begin(), picks.end(), first);
        return half == 1 ? e_.Lane(sum, first) : e_.CreateShuffleVector(sum, picks);
      };
      sum = Combine(output, from(0), from(half));
    }
    return sum;
  }

  Emitter& e_;
  const Kernel& kernel_;
  const Values& inputs_;
  Value* part_;
  Dim length_;
  int lanes_;
  std::optional<Range> range_;  // Along the split axis, unless it is the whole.
  std::vector<bool> varies_;    // Whether each term changes along a row.
  // Of the current row.
  Values indices_;
  Values rows_;             // Where it starts in each of the inputs.
  Values are_rows_inside_;  // IsRowInside, for the terms that need it in their steps.
  Values uniform_;          // The terms that do not vary.
};

}  // namespace

DType StoredDType(const Kernel& kernel, const Kernel::Output& output) {
  return output.widens ? kFloat64 : kernel.terms[output.term].operation.dtype;
}

Range PartOf(Emitter& e, Dim length, int64_t grain, Value* part, int parts) {
  Value* grains = e.CreateUDiv(e.Int(length + (grain - 1)), e.Int(grain));
  const auto start_of = [&](Value* number) { return e.Plus(e.Int(0), e.PartStart(number, parts, grains), grain); };
  return {start_of(part), e.Least(start_of(e.Plus(part, e.Int(1))), e.Int(length))};
}

void EmitKernelPart(Emitter& e, const Kernel& kernel, const Values& inputs, Value* part) {
  KernelEmitter(e, kernel, inputs, part).EmitPart();
}

void EmitKernelTile(Emitter& e, const Kernel& kernel, const Values& inputs, Value* part, Range range, int64_t tile) {
  KernelEmitter(e, kernel, inputs, part).EmitTile(range, tile);
}

}  // namespace loopgrad::internal::native
