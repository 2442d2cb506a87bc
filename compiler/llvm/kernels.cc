// A kernel is a nest of loops over rows, and vector steps along each row.

#include "loopgrad/compiler/llvm/kernels.h"

#include <algorithm>
#include <bit>
#include <set>
#include <tuple>

#include "llvm/IR/Module.h"
#include "loopgrad/compiler/llvm/folds.h"
#include "loopgrad/compiler/llvm/interior.h"
#include "loopgrad/compiler/llvm/operations.h"
#include "loopgrad/compiler/llvm/records.h"
#include "loopgrad/compiler/llvm/row_steps.h"
#include "loopgrad/compiler/llvm/row_sums.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;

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
  KernelEmitter(Emitter& e, const Kernel& kernel, const KernelInputs& inputs, Value* part, int64_t max_lanes)
      : e_(e),
        kernel_(kernel),
        inputs_(inputs),
        part_(part),
        max_lanes_(max_lanes),
        row_(e.target(), kernel, max_lanes),
        row_sums_(e, kernel, row_),
        loaded_records_(LoadedRecords(kernel)),
        stored_records_(StoredRecords(kernel)) {
    for (const Term& term : kernel.terms) {
      const bool has_start = term.has_view() && term.operation.code != Opcode::kInside;
      starts_.push_back(has_start ? inputs.PointerTo(e, term.view.start, term.operation.dtype) : nullptr);
    }
    for (const Kernel::Output& output : kernel.outputs)
      starts_.push_back(inputs.PointerTo(e, output.view.start, kernel.stored_dtype_of(output)));
  }

  void EmitPart() {
    if (kernel_.parts == 1) return EmitRows();
    EmitRange(PartOf(e_, kernel_.split_length(), kernel_.splits_rows() ? row_.lanes() : 1, part_, kernel_.parts));
  }

  void EmitRange(Range range) {
    range_ = range;
    EmitRows();
  }

 private:
  void EmitRows() {
    const int axis = static_cast<int>(indices_.size());
    if (axis + 1 == std::ssize(kernel_.shape)) return WriteSums(EmitRow());
    const Range all = range_ && axis == kernel_.split_axis ? *range_ : Range{e_.Int(0), e_.Int(kernel_.shape[axis])};
    const std::optional<Interior> interior = is_at_edge_ ? std::nullopt : InteriorAlong(kernel_, axis);
    interior ? EmitEdgesAndInterior(all, *interior) : EmitAlong(all);
  }

  // The two edges share their code.
  void EmitEdgesAndInterior(Range all, const Interior& interior) {
    Value* begin = e_.Least(e_.Greatest(all.begin, e_.Int(interior.indices.begin)), all.end);
    Value* end = e_.Greatest(e_.Least(all.end, e_.Int(interior.indices.end)), begin);
    is_at_edge_ = true;
    e_.For(e_.Int(0), e_.Int(2), 1, [&](Value* edge) {
      Value* is_first = e_.CreateIsNull(edge);
      EmitAlong({e_.CreateSelect(is_first, all.begin, end), e_.CreateSelect(is_first, begin, all.end)});
    });
    is_at_edge_ = false;
    // Where parts cut the rows, they do so between this kernel's steps, and a wider step would cross the cut.
    const int64_t max_lanes = range_ && kernel_.splits_rows() ? row_.lanes() : max_lanes_;
    KernelEmitter inner(e_, interior.kernel, inputs_, part_, max_lanes);
    inner.range_ = range_;
    inner.indices_ = indices_;
    inner.EmitAlong({begin, end});
  }

  // Those `indices` of the next axis.
  void EmitAlong(Range indices) {
    const auto [begin, end] = indices;
    const bool is_of_rows = indices_.size() + 2 == kernel_.shape.size();
    if (is_of_rows && row_.RowsInStrip() > 1) return EmitInStrips(indices);
    const int group = is_of_rows ? row_.RowsInGroup() : 1;
    if (group > 1) {
      return e_.For(begin, end, group,
                    [&](Value* first) { EmitGroup({first, e_.Least(e_.Plus(first, e_.Int(group)), end)}); });
    }
    e_.For(begin, end, 1, [&](Value* index) {
      indices_.push_back(index);
      EmitRows();
      indices_.pop_back();
    });
  }

  // The steps along the first row of each block are made for all of its rows.
  void EmitInStrips(Range rows) {
    e_.For(rows.begin, rows.end, row_.RowsInStrip(), [&](Value* first) {
      strip_ = {first, e_.Least(e_.Plus(first, e_.Int(row_.RowsInStrip())), rows.end)};
      indices_.push_back(first);
      EmitRow();
      indices_.pop_back();
    });
  }

  // The `steps` on each row of the strip. What they all combine into stays in registers meanwhile.
  void EmitStrip(absl::Span<const Step> steps) {
    const auto first_row = std::tuple(indices_, rows_, are_rows_inside_, uniform_);
    Values places;
    Values sums;
    for (const Step& step : steps) {
      for (size_t k = 0; k < kernel_.outputs.size(); ++k) {
        if (!RowSteps::ReducesColumns(kernel_.outputs[k])) continue;
        const DType dtype = kernel_.stored_dtype_of(kernel_.outputs[k]);
        places.push_back(e_.Offset(rows_[kernel_.terms.size() + k], dtype, step.column));
        sums.push_back(step.mask ? e_.LoadWhere(step.mask, places.back(), dtype)
                                 : e_.Load(places.back(), dtype, step.lanes));
      }
    }
    const size_t per_step = sums.size() / steps.size();
    e_.For(strip_->begin, strip_->end, 1, sums, [&](Value* index) {
      indices_.back() = index;
      StartRow();
      for (size_t s = 0; s < steps.size(); ++s)
        EmitStepOfRow(SpreadUniformTerms(steps[s].lanes), steps[s], absl::MakeSpan(sums).subspan(s * per_step));
    });
    for (size_t r = 0; r < sums.size(); ++r) {
      Value* mask = steps[r / per_step].mask;
      mask ? e_.StoreWhere(mask, places[r], sums[r]) : e_.Store(places[r], sums[r]);
    }
    std::tie(indices_, rows_, are_rows_inside_, uniform_) = first_row;
  }

  void EmitGroup(Range rows) {
    indices_.push_back(rows.begin);
    Values places;
    for (size_t k : row_.reductions()) places.push_back(OutputRow(k));
    row_sums_.EmitGroup(rows, places, [&](Value* index) {
      indices_.back() = index;
      return EmitRow();
    });
    indices_.pop_back();
  }

  // Those of `columns` that this part or tile is to do.
  Range Own(Range columns) {
    if (!range_ || !kernel_.splits_rows()) return columns;
    return {e_.Greatest(columns.begin, range_->begin), e_.Least(columns.end, range_->end)};
  }

  Value* RowOffset(const View& view) {
    Value* offset = e_.Int(0);
    for (size_t axis = 0; axis < indices_.size(); ++axis) offset = e_.Plus(offset, indices_[axis], view.strides[axis]);
    return offset;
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
    Value* is_inside = row_.IsTestedInSteps(load.view) ? nullptr : IsRowInside(load.view);
    if (is_inside == nullptr) return row;
    const int64_t stride = load.view.strides.back().value();
    const int64_t span = std::abs(stride) * row_.length().value() + 1;
    auto* type = llvm::ArrayType::get(e_.getInt64Ty(), span);
    auto* zeros =
        llvm::cast<llvm::GlobalVariable>(e_.module().getOrInsertGlobal("loopgrad.zeros" + std::to_string(span), type));
    zeros->setInitializer(llvm::Constant::getNullValue(type));
    zeros->setLinkage(llvm::GlobalValue::InternalLinkage);
    return e_.CreateSelect(is_inside, row, e_.Offset(zeros, load.operation.dtype, stride < 0 ? span - 1 : 0));
  }

  // Finds where each view's row starts, and evaluates the terms that are the same all along it.
  void StartRow() {
    rows_.assign(starts_.size(), nullptr);
    are_rows_inside_.assign(kernel_.terms.size(), nullptr);
    uniform_.assign(kernel_.terms.size(), nullptr);
    for (size_t i = 0; i < kernel_.terms.size(); ++i) {
      const Term& term = kernel_.terms[i];
      if (term.operation.code == Opcode::kInside) {
        are_rows_inside_[i] = IsRowInside(term.view);
      } else if (term.has_view()) {
        if (row_.IsTestedInSteps(term.view)) are_rows_inside_[i] = IsRowInside(term.view);
        Value* offset = RowOffset(term.view);
        if (!term.operands.empty() && !row_.varies(term.operands[0]))
          offset = e_.Plus(offset, uniform_[term.operands[0]]);
        rows_[i] = term.operation.code == Opcode::kIndex
                       ? e_.Plus(starts_[i], offset)
                       : GuardRow(term, e_.Offset(starts_[i], term.operation.dtype, offset));
      }
      if (!row_.varies(i)) uniform_[i] = Evaluate(i, uniform_, {.column = e_.Int(0), .lanes = 1, .first_column = 0});
    }
    for (size_t k = 0; k < kernel_.outputs.size(); ++k) rows_[kernel_.terms.size() + k] = OutputRow(k);
  }

  Value* OutputRow(size_t k) {
    const Kernel::Output& output = kernel_.outputs[k];
    Value* offset = e_.Plus(RowOffset(output.view), part_, output.part_stride);
    if (output.scatter != kNone && !row_.varies(output.scatter)) offset = e_.Plus(offset, uniform_[output.scatter]);
    return e_.Offset(starts_[kernel_.terms.size() + k], kernel_.stored_dtype_of(output), offset);
  }

  // The terms that are the same along the row, as vectors where a term that varies needs them so.
  Values SpreadUniformTerms(int lanes) {
    Values terms = uniform_;
    for (size_t i = 0; i < terms.size(); ++i) {
      for (int operand : kernel_.terms[i].operands) {
        if (row_.varies(i) && !row_.varies(operand)) terms[operand] = e_.Spread(terms[operand], lanes);
      }
    }
    return terms;
  }

  void EmitBetweenCuts(Values& sums) {
    // The short steps at the end of a strip would each wait for their own sums, so they join the last whole one.
    const int64_t joint =
        strip_ && !(range_ && kernel_.splits_rows()) ? row_.StartOfJointSteps() : row_.length().value();
    std::set<int64_t> cuts = row_.Cuts();
    if (joint > 0) cuts.insert(joint);
    std::vector<Step> last_steps;
    int64_t begin = 0;
    for (int64_t end : cuts) {
      const int lanes = static_cast<int>(std::min<int64_t>(row_.lanes(), end - begin));
      // At most one whole step lies past the joint, so each of these intervals is a single step.
      if (begin >= joint) {
        last_steps.push_back({e_.Int(begin), lanes, begin});
        begin = end;
        continue;
      }
      if (lanes < row_.lanes()) row_sums_.Narrow(sums, lanes);
      const Values terms = SpreadUniformTerms(lanes);
      const int64_t count = (end - begin) / lanes;
      const int64_t in_loop = !is_at_edge_ && row_.AreWorthUnrolling(count) ? 1 : count;
      for (; begin < end; begin += in_loop * lanes) EmitSteps(terms, begin, e_.Int(in_loop), lanes, sums);
    }
    if (!last_steps.empty()) EmitStrip(last_steps);
  }

  // The steps that an end of the row or a bound near it runs through have masks, and come last.
  void EmitWithMaskedEnds(Values& sums) {
    int64_t head = 0;
    int64_t tail = 0;
    for (const Term& term : kernel_.terms) {
      if (!term.has_view() || !row_.EndsNearEdges(term.view)) continue;
      for (const Dim edge : {row_.BoundsOf(term.view).begin, row_.BoundsOf(term.view).end}) {
        edge.known() ? head = std::max(head, edge.value()) : tail = std::max(tail, (row_.length() - edge).value());
      }
    }
    const int64_t head_steps = (head + row_.lanes() - 1) / row_.lanes();
    const Values terms = SpreadUniformTerms(row_.lanes());
    Value* between = e_.CreateSDiv(e_.Int(row_.length() - tail - head_steps * row_.lanes()), e_.Int(row_.lanes()));
    between = e_.Greatest(between, e_.Int(0));
    EmitSteps(terms, head_steps * row_.lanes(), between, row_.lanes(), sums);
    if (row_.lanes() == 1) return;
    Value* others =
        e_.CreateSub(e_.CreateUDiv(e_.Int(row_.length() + (row_.lanes() - 1)), e_.Int(row_.lanes())), between);
    e_.For(e_.Int(0), others, 1, sums, [&](Value* i) {
      Value* number = head_steps == 0
                          ? e_.Plus(i, between)
                          : e_.CreateSelect(e_.CreateICmpSLT(i, e_.Int(head_steps)), i, e_.Plus(i, between));
      Value* column = e_.Plus(e_.Int(0), number, row_.lanes());
      const auto emit_step = [&](Value* /*column*/) {
        EmitStep(terms, {column, row_.lanes(), 0, LanesIn({0, row_.length()}, column, row_.lanes())}, sums);
      };
      if (!range_ || !kernel_.splits_rows()) return emit_step(column);
      const Range own = Own({column, e_.Plus(column, e_.Int(1))});
      e_.For(own.begin, own.end, 1, sums, emit_step);
    });
  }

  // Gives the partial results of the reductions.
  Values EmitRow() {
    StartRow();
    Values sums = row_sums_.Start(/*of_whole_row=*/true);
    row_.length().known() ? EmitBetweenCuts(sums) : EmitWithMaskedEnds(sums);
    return sums;
  }

  void WriteSums(const Values& sums) {
    Values places;
    for (size_t k : row_.reductions()) places.push_back(rows_[kernel_.terms.size() + k]);
    row_sums_.Write(sums, places);
  }

  // A row with a long float32 sum goes block by block, each with sums of its own.
  void EmitSteps(const Values& terms, int64_t first_column, Value* count, int lanes, Values& sums) {
    const auto steps = [&](Value* from, Value* to, Values& into) {
      e_.For(from, to, lanes, into, [&](Value* column) { EmitStep(terms, {column, lanes, first_column}, into); });
    };
    const Range own = Own({e_.Int(first_column), e_.Plus(e_.Int(first_column), count, lanes)});
    if (!row_.HasLongSum()) return steps(own.begin, own.end, sums);
    const int64_t block = kMaxFloat32Chain * lanes;
    e_.For(own.begin, own.end, block, sums, [&](Value* first) {
      Value* next = e_.Plus(first, e_.Int(block));
      Values of_block = row_sums_.Start(/*of_whole_row=*/false);
      steps(first, e_.Least(next, own.end), of_block);
      row_sums_.Add(sums, of_block);
    });
  }

  void EmitStep(const Values& terms, const Step& step, Values& sums) {
    strip_ ? EmitStrip({step}) : EmitStepOfRow(terms, step, absl::MakeSpan(sums));
  }

  // The `sums` are those of the columns in a strip, and else those of the row.
  void EmitStepOfRow(Values terms, const Step& step, absl::Span<Value*> sums) {
    for (size_t i = 0; i < terms.size(); ++i) {
      if (!row_.varies(i) || terms[i] != nullptr) continue;
      if (const Record* record = step.mask ? nullptr : RecordOf(loaded_records_, i, step.lanes)) {
        ReadRecords(*record, terms, step);
      } else {
        terms[i] = Evaluate(i, terms, step);
      }
    }
    auto* sum = sums.begin();
    for (size_t k = 0; k < kernel_.outputs.size(); ++k) {
      const Kernel::Output& output = kernel_.outputs[k];
      Value* value = e_.Spread(terms[output.term], step.lanes);
      if (strip_ && RowSteps::ReducesColumns(output)) {
        *sum = Combined(e_, kernel_, output, *sum, value);
        ++sum;
        continue;
      }
      if (row_.Reduces(output)) {
        const Operation identity = IdentityOf(*output.combine, kernel_.dtype_of(output));
        if (step.mask) value = e_.CreateSelect(step.mask, value, e_.Number(identity, row_.lanes()));
        *sum = Combined(e_, kernel_, output, *sum, FilledUp(e_, value, identity, Emitter::LanesOf(*sum)));
        ++sum;
        continue;
      }
      const Dim stride = output.view.strides.back();
      Value* offset = e_.Plus(row_.Scatters(output) ? terms[output.scatter] : e_.Int(0), step.column, stride);
      const DType dtype = kernel_.stored_dtype_of(output);
      Value* place = e_.Offset(rows_[terms.size() + k], dtype, offset);
      if (step.mask) {
        if (output.combine) value = Combined(e_, kernel_, output, e_.LoadWhere(step.mask, place, dtype, stride), value);
        e_.StoreWhere(step.mask, place, value, stride);
        continue;
      }
      if (const Record* record = RecordOf(stored_records_, k, step.lanes)) {
        if (k == record->front()) WriteRecords(*record, terms, place, step);
        continue;
      }
      if (stride == 1) {
        WriteOutput(e_, kernel_, output, place, value);
        continue;
      }
      for (int lane = 0; lane < step.lanes; ++lane) {
        WriteOutput(e_, kernel_, output, e_.Offset(place, dtype, lane * stride), e_.Lane(value, lane));
      }
    }
  }

  // Sets the terms of all the fields.
  void ReadRecords(const Record& record, Values& terms, const Step& step) {
    const Term& first = kernel_.terms[record[0]];
    const bool gathers = !first.operands.empty() && row_.varies(first.operands[0]);
    Values starts;
    for (int lane = 0; lane < step.lanes; ++lane) {
      Value* gathered = gathers ? e_.Lane(terms[first.operands[0]], lane) : e_.Int(0);
      Value* offset = e_.Plus(gathered, e_.Plus(step.column, e_.Int(lane)), first.view.strides.back());
      starts.push_back(e_.Offset(rows_[record[0]], first.operation.dtype, offset));
    }
    const Values fields = LoadFields(e_, starts, first.operation.dtype, static_cast<int>(record.size()));
    for (size_t field = 0; field < record.size(); ++field) terms[record[field]] = fields[field];
  }

  void WriteRecords(const Record& record, const Values& terms, Value* place, const Step& step) {
    Values fields;
    for (size_t k : record) fields.push_back(e_.Spread(terms[kernel_.outputs[k].term], step.lanes));
    e_.Store(place, Interleaved(e_, fields));
  }

  Value* Evaluate(size_t i, const Values& terms, const Step& step) {
    const Term& term = kernel_.terms[i];
    Values operands;
    for (int operand : term.operands) operands.push_back(terms[operand]);
    switch (term.operation.code) {
      case Opcode::kConstant:
        return e_.Number(term.operation);
      case Opcode::kScalar:
        return inputs_.ValueOf(static_cast<ValueId>(term.operation.immediate));
      case Opcode::kLoad:
        return Read(i, !operands.empty() && row_.varies(term.operands[0]) ? operands[0] : nullptr, step);
      case Opcode::kIndex: {
        const Dim stride = term.view.strides.back();
        for (int lane = 0; lane < step.lanes; ++lane) operands.push_back(e_.Int(lane * stride));
        return e_.CreateAdd(e_.Spread(e_.Plus(rows_[i], step.column, stride), step.lanes), e_.Pack(operands));
      }
      case Opcode::kPrefetch:
        return Prefetch(i, step);
      case Opcode::kInside:
        return LanesInside(i, step);
      case Opcode::kLibm:
        // Also for a single element, so that equal ones give equal results wherever they lie.
        return CallOnVectors(e_, term.operation, operands);
      case Opcode::kSelect:
        // Away from its seams, a concatenation is just one of its pieces.
        if (IsAll(operands[0], true)) return operands[1];
        if (IsAll(operands[0], false)) return operands[2];
        [[fallthrough]];
      default:
        return EmitOperation(e_, term.operation, operands);
    }
  }

  Value* Prefetch(size_t i, const Step& step) {
    const DType dtype = kernel_.terms[i].operation.dtype;
    Value* place = e_.Offset(rows_[i], dtype, step.column);
    e_.Prefetch(place, dtype, step.lanes);
    return place;
  }

  Value* LanesIn(Bounds bounds, Value* column, int lanes) {
    return e_.LanesBetween(column, e_.Int(bounds.begin), e_.Int(bounds.end), row_.length(), lanes);
  }

  // The lanes that lie within the bounds of term i, apart from what GuardRow sees to. It is a constant where it can be.
  Value* LanesInside(size_t i, const Step& step) {
    const View& view = kernel_.terms[i].view;
    const auto [begin, end] = row_.BoundsOf(view);
    Value* mask = nullptr;
    if (view.bounds.empty()) {
      mask = step.mask ? step.mask : e_.Number(ConstantOf(kBool, 1), step.lanes);
    } else if (!row_.IsTestedInSteps(view)) {
      Values lanes;
      for (int64_t column = step.first_column; column < step.first_column + step.lanes; ++column)
        lanes.push_back(e_.getInt1(column >= begin.value() && column < end.value()));
      mask = e_.Pack(lanes);
    } else if (step.mask == nullptr && step.lanes > 1 && row_.EndsNearEdges(view)) {
      mask = e_.Number(ConstantOf(kBool, begin.known() && !end.known() ? 1 : 0), step.lanes);
    } else {
      mask = LanesIn({begin, end}, step.column, step.lanes);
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
      if (stride == 1 || lanes == 1) return LoadInRow(place, dtype, lanes);
      if (stride == -1) return e_.CreateVectorReverse(e_.Load(e_.Offset(place, dtype, 1 - lanes), dtype, lanes));
    }
    if (!llvm::isa<llvm::Constant>(mask) ||
        (stride == 1 && offsets == nullptr && (dtype != kBool || e_.target().has_masks)))
      return e_.LoadWhere(mask, place, dtype, stride, offsets);
    Values scalars(lanes, e_.Lane(zeros, 0));
    for (int lane = 0; lane < lanes; ++lane) {
      if (IsAll(e_.Lane(mask, lane), false)) continue;
      Value* offset = e_.Plus(offsets ? e_.Lane(offsets, lane) : e_.Int(0), e_.Int(lane * stride));
      scalars[lane] = e_.Load(e_.Offset(place, dtype, offset), dtype);
    }
    return e_.Pack(scalars);
  }

  // An odd number of lanes takes one masked load, or several plain ones. Only those can take what was just stored in
  // such pieces, which matters most to a kernel of one row.
  Value* LoadInRow(Value* place, DType dtype, int lanes) {
    if (!e_.target().has_masks || dtype == kBool || kernel_.shape.size() == 1) return e_.Load(place, dtype, lanes);
    return e_.Resized(e_.LoadFirst(place, dtype, lanes, static_cast<int>(std::bit_ceil<unsigned>(lanes))), lanes);
  }

  Emitter& e_;
  const Kernel& kernel_;
  const KernelInputs& inputs_;
  Value* part_;
  int64_t max_lanes_;
  RowSteps row_;
  RowSums row_sums_;
  std::vector<Record> loaded_records_;
  std::vector<Record> stored_records_;
  Values starts_;  // Of the view of each term, and then of each output.
  bool is_at_edge_ = false;
  std::optional<Range> range_;  // Along the split axis, unless it is the whole.
  std::optional<Range> strip_;  // Its rows, if the kernel goes in strips.
  // Of the current row.
  Values indices_;
  Values rows_;             // Where it starts in each of the views.
  Values are_rows_inside_;  // IsRowInside, for the terms that need it in their steps.
  Values uniform_;          // The terms that do not vary.
};

}  // namespace

Range PartOf(Emitter& e, Dim length, int64_t grain, Value* part, int parts) {
  Value* grains = e.CreateUDiv(e.Int(length + (grain - 1)), e.Int(grain));
  const auto start_of = [&](Value* number) { return e.Plus(e.Int(0), e.PartStart(number, parts, grains), grain); };
  return {start_of(part), e.Least(start_of(e.Plus(part, e.Int(1))), e.Int(length))};
}

void EmitKernelPart(Emitter& e, const Kernel& kernel, const KernelInputs& inputs, Value* part) {
  KernelEmitter(e, kernel, inputs, part, kMaxElements).EmitPart();
}

void EmitKernelTile(Emitter& e, const Kernel& kernel, const KernelInputs& inputs, Value* part, Range range,
                    int64_t tile) {
  KernelEmitter(e, kernel, inputs, part, kernel.splits_rows() ? tile : kMaxElements).EmitRange(range);
}

}  // namespace loopgrad::internal::native
