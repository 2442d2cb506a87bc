#include "loopgrad/compiler/llvm/gang_kernels.h"

#include "loopgrad/compiler/llvm/operations.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;

// A kernel of up to this many instructions in all is written out.
constexpr int64_t kMaxUnrolled = 48;

class GangKernelEmitter {
 public:
  GangKernelEmitter(Emitter& e, Lanes& lanes, const Kernel& kernel, GangSurroundings& surroundings)
      : e_(e), lanes_(lanes), kernel_(kernel), surroundings_(surroundings) {
    for (const Term& term : kernel.terms) {
      const bool is_load = term.operation.code == Opcode::kLoad;
      sources_.push_back(is_load ? surroundings.PlaceOf(term.view.start, term.operation.dtype) : Lanes::Place{});
    }
    for (const Kernel::Output& output : kernel.outputs) {
      targets_.push_back(surroundings.PlaceOf(output.view.start, output.widens ? kFloat64 : DTypeOf(output.term)));
    }
  }

  void EmitElements() {
    if (indices_.size() + 1 == kernel_.shape.size()) return EmitRow();
    Values none;
    AlongNextAxis(none, [&] { EmitElements(); });
  }

 private:
  DType DTypeOf(int term) const { return kernel_.terms[term].operation.dtype; }

  Value* Apply(const Operation& operation, absl::Span<const Lanes::Operand> operands) {
    return lanes_.Apply(operation, operands,
                        [&](const Operation& each, const Values& values) { return EmitOperation(e_, each, values); });
  }

  Value* OffsetIn(const View& view, const Values& indices) {
    Value* offset = e_.Int(0);
    for (size_t axis = 0; axis < indices.size(); ++axis) offset = e_.Plus(offset, indices[axis], view.strides[axis]);
    return offset;
  }

  // `shift` may be null, a scalar or a vector.
  Lanes::Place Moved(Lanes::Place place, Value* offset, Value* shift) {
    place.offset = e_.Plus(place.offset, offset);
    if (shift == nullptr) return place;
    if (Lanes::IsUniform(shift)) {
      place.offset = e_.Plus(place.offset, shift);
    } else {
      place.offsets = place.offsets ? e_.CreateAdd(place.offsets, shift) : shift;
      place.is_consecutive = false;
    }
    return place;
  }

  // Outside its bounds it reads the first element inside them, and gives zero.
  Value* Read(const Term& load, const Lanes::Place& source, Value* shift) {
    Values indices = indices_;
    Value* is_inside = e_.getTrue();
    for (size_t axis = 0; axis < load.view.bounds.size(); ++axis) {
      const auto [begin, end] = load.view.bounds[axis];
      Value* along = e_.CreateICmpULT(e_.CreateSub(indices[axis], e_.Int(begin)), e_.Int(end - begin));
      indices[axis] = e_.CreateSelect(along, indices[axis], e_.Int(begin));
      is_inside = e_.CreateAnd(along, is_inside);
    }
    Value* value = lanes_.Read(Moved(source, OffsetIn(load.view, indices), shift));
    return is_inside == e_.getTrue()
               ? value
               : e_.CreateSelect(is_inside, value, llvm::Constant::getNullValue(value->getType()));
  }

  Value* Evaluate(size_t i, const Values& terms) {
    const Term& term = kernel_.terms[i];
    switch (term.operation.code) {
      case Opcode::kConstant:
        return e_.Number(term.operation);
      case Opcode::kScalar:
        return surroundings_.ValueOf(static_cast<ValueId>(term.operation.immediate));
      case Opcode::kIndex:
        return e_.Plus(e_.Int(term.view.start.offset), OffsetIn(term.view, indices_));
      case Opcode::kLoad:
        return Read(term, sources_[i], term.operands.empty() ? nullptr : terms[term.operands[0]]);
      default: {
        std::vector<Lanes::Operand> operands;
        for (int operand : term.operands) operands.push_back({terms[operand], DTypeOf(operand)});
        return Apply(term.operation, operands);
      }
    }
  }

  void AlongNextAxis(Values& state, absl::FunctionRef<void()> emit) {
    const auto at = [&](Value* index) {
      indices_.push_back(index);
      emit();
      indices_.pop_back();
    };
    const Dim size = kernel_.shape[indices_.size()];
    if (ElementCount(kernel_.shape).most() * (CostOf(kernel_.terms) + 1) > kMaxUnrolled)
      return e_.For(e_.Int(0), e_.Int(size), 1, state, at);
    for (int64_t i = 0; i < size.value(); ++i) at(e_.Int(i));
  }

  static bool ReducesRow(const Kernel::Output& output) {
    return output.combine && output.scatter == kNone && output.view.strides.back() == 0;
  }

  // The results that a whole row goes into stay in registers meanwhile.
  void EmitRow() {
    std::vector<std::pair<StorageId, Lanes::Place>> homes;
    Values sums;
    for (size_t k = 0; k < kernel_.outputs.size(); ++k) {
      const View& view = kernel_.outputs[k].view;
      if (!ReducesRow(kernel_.outputs[k])) continue;
      homes.emplace_back(view.start.storage, Moved(targets_[k], OffsetIn(view, indices_), nullptr));
      sums.push_back(lanes_.Spread(lanes_.Read(homes.back().second)));
    }
    AlongNextAxis(sums, [&] { EmitElement(sums); });
    for (size_t r = 0; r < sums.size(); ++r) surroundings_.Write(homes[r].first, homes[r].second, sums[r]);
  }

  void EmitElement(Values& sums) {
    Values terms;
    for (size_t i = 0; i < kernel_.terms.size(); ++i) terms.push_back(Evaluate(i, terms));
    auto sum = sums.begin();
    for (size_t k = 0; k < kernel_.outputs.size(); ++k) {
      const Kernel::Output& output = kernel_.outputs[k];
      const DType dtype = targets_[k].dtype;
      Value* value = terms[output.term];
      if (output.widens) value = Apply({Opcode::kCast, kFloat64}, {{value, kFloat32}});
      const auto combined = [&](Value* old) {
        return Apply({*output.combine, dtype, 0, /*may_fuse=*/true}, {{old, dtype}, {value, dtype}});
      };
      if (ReducesRow(output)) {
        *sum = combined(*sum);
        ++sum;
        continue;
      }
      const Lanes::Place place = Moved(targets_[k], OffsetIn(output.view, indices_),
                                       output.scatter == kNone ? nullptr : terms[output.scatter]);
      surroundings_.Write(output.view.start.storage, place, output.combine ? combined(lanes_.Read(place)) : value);
    }
  }

  Emitter& e_;
  Lanes& lanes_;
  const Kernel& kernel_;
  GangSurroundings& surroundings_;
  // Where the view of each term and of each output starts.
  std::vector<Lanes::Place> sources_;
  std::vector<Lanes::Place> targets_;
  Values indices_;
};

}  // namespace

void EmitGangKernel(Emitter& e, Lanes& lanes, const Kernel& kernel, GangSurroundings& surroundings) {
  GangKernelEmitter(e, lanes, kernel, surroundings).EmitElements();
}

}  // namespace loopgrad::internal::native
