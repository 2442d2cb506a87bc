// The steps of ops/linalg/elimination.h, for all the lanes at once. Those that make a pivot round as they do there, so
// that the same matrices are singular.

#include <limits>

#include "llvm/IR/Module.h"
#include "loopgrad/compiler/llvm/gang_kernels.h"
#include "loopgrad/compiler/llvm/operations.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;
using Method = SmallSystems::Method;

// Writes a function of the matrices, the sides, their count, their order, the columns of the sides and the active
// lanes.
class SystemsEmitter {
 public:
  SystemsEmitter(llvm::Function* function, const Program& gang, DType dtype)
      : e_(function, gang.target),
        lanes_(e_, gang),
        dtype_(dtype),
        order_(function->getArg(3)),
        a_{function->getArg(0), order_},
        b_{function->getArg(1), function->getArg(4)} {
    lanes_.set_active(lanes_.AsMask(e_.CreateBitCast(function->getArg(5), e_.TypeOf(kBool, lanes_.count()))));
  }

  void Run(Method method) {
    Values is_singular = {NoLanes()};
    e_.For(e_.Int(0), e_.function()->getArg(2), 1, is_singular, [&](Value* i) {
      for (Matrix* matrix : {&a_, &b_}) matrix->first_row = e_.CreateMul(i, order_);
      if (method == Method::kCholesky) return Cholesky();
      if (method == Method::kDeterminant) return Determinant();
      if (method == Method::kGeneral) is_singular[0] = e_.CreateOr(is_singular[0], Eliminate(b_.columns).has_zero);
      Substitute(method == Method::kLower);
    });
    e_.CreateRet(e_.CreateZExt(e_.CreateNot(AnyActive(is_singular[0])), e_.getInt8Ty()));
  }

 private:
  struct Matrix {
    Value* start;
    Value* columns;
    Value* first_row = nullptr;
  };

  // Bits for each lane.
  struct Pivots {
    Value* has_zero;
    Value* is_odd;  // The number of exchanges.
  };

  Lanes::Place At(const Matrix& matrix, Value* row, Value* column) {
    return {matrix.start, dtype_, /*is_private=*/true,
            e_.CreateAdd(e_.CreateMul(e_.CreateAdd(matrix.first_row, row), matrix.columns), column)};
  }
  Value* Read(const Matrix& matrix, Value* row, Value* column) { return lanes_.Read(At(matrix, row, column)); }
  Value* Number(double value) { return e_.Number(FloatConstant(dtype_, value), lanes_.count()); }
  Value* Nan() { return Number(std::numeric_limits<double>::quiet_NaN()); }
  Value* NoLanes() { return e_.Number(ConstantOf(kBool, 0), lanes_.count()); }
  Value* Apply(Opcode code, const Values& operands) { return EmitOperation(e_, {code, dtype_}, operands); }
  Value* After(Value* index) { return e_.Plus(index, e_.Int(1)); }
  Value* AnyActive(Value* bits) { return lanes_.Any(lanes_.And(lanes_.active(), lanes_.AsMask(bits))); }

  // It goes by columns, whose elements do not wait for each other.
  void Cholesky() {
    const auto rest = [&](Value* i, Value* j) {
      Values known = {Number(0)};
      e_.For(e_.Int(0), j, 1, known,
             [&](Value* k) { known[0] = e_.CreateFAdd(known[0], e_.CreateFMul(Read(a_, i, k), Read(a_, j, k))); });
      return e_.CreateFSub(Read(a_, i, j), known[0]);
    };
    Values has_failed = {NoLanes()};
    e_.For(e_.Int(0), order_, 1, has_failed, [&](Value* j) {
      Value* square = rest(j, j);
      has_failed[0] = e_.CreateOr(has_failed[0], e_.CreateFCmpOLE(square, Number(0)));
      Value* root = Apply(Opcode::kSqrt, {square});
      lanes_.Write(At(a_, j, j), root);
      e_.For(After(j), order_, 1, [&](Value* i) {
        lanes_.Write(At(a_, i, j), e_.CreateFDiv(rest(i, j), root));
        lanes_.Write(At(a_, j, i), Number(0));
      });
    });
    e_.For(e_.Int(0), e_.CreateSelect(AnyActive(has_failed[0]), order_, e_.Int(0)), 1, [&](Value* i) {
      e_.For(e_.Int(0), After(i), 1,
             [&](Value* j) { lanes_.Write(At(a_, i, j), e_.CreateSelect(has_failed[0], Nan(), Read(a_, i, j))); });
    });
  }

  void Substitute(bool lower) {
    e_.For(e_.Int(0), order_, 1, [&](Value* done) {
      Value* i = lower ? done : e_.CreateSub(order_, After(done));
      Value* pivot = Read(a_, i, i);
      e_.For(e_.Int(0), b_.columns, 1, [&](Value* j) {
        Values rest = {Read(b_, i, j)};
        e_.For(lower ? e_.Int(0) : After(i), lower ? i : order_, 1, rest, [&](Value* k) {
          rest[0] = Apply(Opcode::kMulAdd, {e_.CreateFNeg(Read(a_, i, k)), Read(b_, k, j), rest[0]});
        });
        lanes_.Write(At(b_, i, j), e_.CreateFDiv(rest[0], pivot));
      });
    });
  }

  // Brings each lane's largest element of column k up to row k. Returns the lanes that had it below.
  Value* RaisePivot(Value* k, Value* columns) {
    const auto number_of = [&](Value* row) { return lanes_.Spread(e_.CreateTrunc(row, e_.getInt32Ty())); };
    Values best = {Apply(Opcode::kAbs, {Read(a_, k, k)}), number_of(k)};
    e_.For(After(k), order_, 1, best, [&](Value* i) {
      Value* size = Apply(Opcode::kAbs, {Read(a_, i, k)});
      Value* is_larger = e_.CreateFCmpOGT(size, best[0]);
      best[0] = e_.CreateSelect(is_larger, size, best[0]);
      best[1] = e_.CreateSelect(is_larger, number_of(i), best[1]);
    });
    e_.For(After(k), order_, 1, [&](Value* i) {
      Value* is_raised = e_.CreateICmpEQ(best[1], number_of(i));
      const auto exchange = [&](const Matrix& matrix, Value* begin, Value* end) {
        e_.For(begin, end, 1, [&](Value* j) {
          Value* upper = Read(matrix, k, j);
          Value* lower = Read(matrix, i, j);
          lanes_.Write(At(matrix, k, j), e_.CreateSelect(is_raised, lower, upper));
          lanes_.Write(At(matrix, i, j), e_.CreateSelect(is_raised, upper, lower));
        });
      };
      const auto exchange_both = [&] {
        exchange(a_, k, order_);
        exchange(b_, e_.Int(0), columns);
      };
      e_.IfElse(AnyActive(is_raised), exchange_both, [] {});
    });
    return e_.CreateICmpNE(best[1], number_of(k));
  }

  // Makes the matrix upper triangular, and does the same to so many `columns` of the sides.
  Pivots Eliminate(Value* columns) {
    Values flags = {NoLanes(), NoLanes()};
    e_.For(e_.Int(0), order_, 1, flags, [&](Value* k) {
      Value* is_exchanged = RaisePivot(k, columns);
      Value* pivot = Read(a_, k, k);
      flags = {e_.CreateOr(flags[0], e_.CreateFCmpOEQ(pivot, Number(0))), e_.CreateXor(flags[1], is_exchanged)};
      e_.For(After(k), order_, 1, [&](Value* i) {
        Value* factor = e_.CreateFDiv(Read(a_, i, k), pivot);
        const auto subtract = [&](const Matrix& matrix, Value* begin, Value* end) {
          e_.For(begin, end, 1, [&](Value* j) {
            lanes_.Write(At(matrix, i, j),
                         e_.CreateFSub(Read(matrix, i, j), e_.CreateFMul(factor, Read(matrix, k, j))));
          });
        };
        subtract(a_, After(k), order_);
        subtract(b_, e_.Int(0), columns);
      });
    });
    return {flags[0], flags[1]};
  }

  void Determinant() {
    Values has_nan = {NoLanes()};
    e_.For(e_.Int(0), e_.CreateMul(order_, order_), 1, has_nan, [&](Value* j) {
      Value* element = Read(a_, e_.Int(0), j);
      has_nan[0] = e_.CreateOr(has_nan[0], e_.CreateFCmpUNO(element, element));
    });
    const auto [has_zero, is_odd] = Eliminate(e_.Int(0));
    Values parts = {e_.CreateSelect(is_odd, Number(-1), Number(1)), Number(0)};
    e_.For(e_.Int(0), order_, 1, parts, [&](Value* i) {
      Value* pivot = Read(a_, i, i);
      parts = {e_.CreateFMul(parts[0], Apply(Opcode::kSign, {pivot})),
               e_.CreateFAdd(parts[1], Apply(Opcode::kLog, {Apply(Opcode::kAbs, {pivot})}))};
    });
    const Values of_singular = {Number(0), Number(-std::numeric_limits<double>::infinity())};
    for (const int j : {0, 1}) {
      lanes_.Write(At(b_, e_.Int(0), e_.Int(j)),
                   e_.CreateSelect(has_nan[0], Nan(), e_.CreateSelect(has_zero, of_singular[j], parts[j])));
    }
  }

  Emitter e_;
  Lanes lanes_;
  DType dtype_;
  Value* order_;
  Matrix a_;
  Matrix b_;
};

}  // namespace

Value* EmitGangFactor(Emitter& e, const Program& gang, Lanes& lanes, const Factor& factor,
                      GangSurroundings& surroundings) {
  const Values arguments = {surroundings.PlaceOf(factor.matrices, factor.dtype).start,
                            surroundings.PlaceOf(factor.sides, factor.dtype).start,
                            e.Int(factor.count),
                            e.Int(factor.order),
                            e.Int(factor.columns),
                            lanes.AsInteger(lanes.active())};
  const std::string name =
      Text("loopgrad.factor.", static_cast<int>(factor.method), ".", factor.dtype, ".", gang.lanes);
  llvm::CallInst* call = e.CallC(name.c_str(), e.getInt8Ty(), arguments);
  if (llvm::Function* function = call->getCalledFunction(); function->empty()) {
    function->setLinkage(llvm::Function::InternalLinkage);
    SystemsEmitter(function, gang, factor.dtype).Run(factor.method);
  }
  return call;
}

}  // namespace loopgrad::internal::native
