// Making an elementwise op from its formula and its partial derivative.

#ifndef LOOPGRAD_OPS_MATH_ELEMENTWISE_ROWS_H_
#define LOOPGRAD_OPS_MATH_ELEMENTWISE_ROWS_H_

#include <concepts>
#include <type_traits>

#include "loopgrad/graph/op_def.h"
#include "loopgrad/ops/math/broadcast_runs.h"

namespace loopgrad::internal {

// The dtypes that an op takes.
enum class Domain : uint8_t { kFloats, kIntegers, kNumbers, kBools, kAll };

// One application of an elementwise op, under the names that formulas use.
struct Point {
  const Tensor& x;  // The first input.
  const Tensor& y;  // The last input.
  const Tensor& z;  // The result.
  int input;        // The input to differentiate by.

  bool by_x() const { return input == 0; }
};

// `d` times the partial derivative at `p`, or Tensor() for zero. Null for an op whose derivative is always zero.
using Partial = Tensor (*)(const Point& p, const Tensor& d);

// The shape rule of an op whose inputs broadcast together, and whose result has the dtype of the last.
absl::Status BroadcastShape(ShapeContext& c);

// Lets partly known integers, such as a shape with a batch size in it, pass through the binary `op`.
OpDef OnDims(Dim (*combine)(Dim, Dim), OpDef op);

// All of an elementwise op but its kernel or its expansion.
OpDef ElementwiseOp(const char* name, const char* signature, Cost cost, Partial partial);
// The same with TensorFlow's usual names for one or two inputs. A predicate gives bools.
OpDef ElementwiseOp(const char* name, int arity, Domain domain, bool is_predicate, Cost cost, Partial partial);

// Like Dispatch, but compiles `f` only for the dtypes of `kDomain`.
template <Domain kDomain, typename F>
void DispatchIn(DType dtype, F&& f) {
  if constexpr (kDomain == Domain::kFloats) {
    DispatchFloat(dtype, f);
  } else if constexpr (kDomain == Domain::kIntegers) {
    DispatchInteger(dtype, f);
  } else if constexpr (kDomain == Domain::kNumbers) {
    DispatchNumeric(dtype, f);
  } else if constexpr (kDomain == Domain::kBools) {
    f.template operator()<bool>();
  } else {
    Dispatch(dtype, f);
  }
}

// Applies a formula to one run of the inputs of a kernel.
using RunFunction = void (*)(KernelContext& c, const BroadcastRun& run);
// Calls `function` for each run of the kernel's result.
absl::Status MapRuns(KernelContext& c, RunFunction function);

// The RunFunction of a `Formula` on one T.
template <typename Formula, typename T>
void MapUnary(KernelContext& c, const BroadcastRun& run) {
  const T* x = c.input(0).data<T>();
  auto* y = c.output().data<std::invoke_result_t<Formula, T>>();
  for (int64_t i = 0, n = run.length; i < n; ++i) y[i] = Formula()(x[i]);
}

// The RunFunction of a `Formula` on two.
template <typename Formula, typename T>
void MapBinary(KernelContext& c, const BroadcastRun& run) {
  const T* x = c.input(0).data<T>() + run.offset[0];
  const T* y = c.input(1).data<T>() + run.offset[1];
  auto* z = c.output().data<std::invoke_result_t<Formula, T, T>>() + run.start;
  const int64_t x_step = run.step[0];
  const int64_t y_step = run.step[1];
  for (int64_t i = 0, n = run.length; i < n; ++i) z[i] = Formula()(x[i * x_step], y[i * y_step]);
}

// Whether `Formula` takes one element rather than two.
template <typename Formula>
concept UnaryFormula = std::invocable<Formula, double>;

// The kernel that applies `Formula` to each element.
template <Domain kDomain, typename Formula>
absl::Status MapKernel(KernelContext& c) {
  RunFunction function = nullptr;
  DispatchIn<kDomain>(c.input(0).dtype(), [&]<typename T> {
    if constexpr (UnaryFormula<Formula>) {
      function = MapUnary<Formula, T>;
    } else {
      function = MapBinary<Formula, T>;
    }
  });
  return MapRuns(c, function);
}

// `Formula` as OpDef::map_floats gives it.
template <typename Formula>
void MapFloats(const Array& x, const Array& y, Array& z) {
  DispatchFloat(z.dtype(), [&]<typename T> {
    const T* xs = x.data<T>();
    T* zs = z.data<T>();
    if constexpr (UnaryFormula<Formula>) {
      for (int64_t i = 0, n = z.size(); i < n; ++i) zs[i] = Formula()(xs[i]);
    } else {
      const T* ys = y.data<T>();
      const int64_t x_step = x.rank() > 0 ? 1 : 0;
      const int64_t y_step = y.rank() > 0 ? 1 : 0;
      for (int64_t i = 0, n = z.size(); i < n; ++i) zs[i] = Formula()(xs[i * x_step], ys[i * y_step]);
    }
  });
}

// A primitive whose `Formula`, a lambda on one or two elements, gives a value of their type.
template <Domain kDomain, typename Formula>
OpDef Primitive(const char* name, Cost cost, Formula /*formula*/, Partial partial = nullptr) {
  OpDef op = ElementwiseOp(name, UnaryFormula<Formula> ? 1 : 2, kDomain, /*is_predicate=*/false, cost, partial);
  op.kernel = MapKernel<kDomain, Formula>;
  if constexpr (kDomain != Domain::kBools && kDomain != Domain::kIntegers) op.map_floats = MapFloats<Formula>;
  return op;
}

// A primitive whose `Formula` gives a bool.
template <Domain kDomain, typename Formula>
OpDef Predicate(const char* name, Formula /*formula*/) {
  OpDef op = ElementwiseOp(name, UnaryFormula<Formula> ? 1 : 2, kDomain, /*is_predicate=*/true, Cost::kCheap, nullptr);
  op.kernel = MapKernel<kDomain, Formula>;
  return op;
}

// `Formula` as OpDef::scalar_function gives it.
template <Domain kDomain, typename Formula>
void* ScalarFunction(DType dtype) {
  void* address = nullptr;
  DispatchIn<kDomain>(dtype, [&]<typename T> {
    if (dtype != kDTypeOf<T>) return;
    if constexpr (UnaryFormula<Formula>) {
      address = reinterpret_cast<void*>(+[](T x) -> T { return Formula()(x); });
    } else {
      address = reinterpret_cast<void*>(+[](T x, T y) -> T { return Formula()(x, y); });
    }
  });
  return address;
}

// A primitive on floats that native code computes by calling `formula`.
template <typename Formula>
OpDef LibraryFunction(const char* name, Formula formula, Partial partial) {
  OpDef op = Primitive<Domain::kFloats>(name, Cost::kTranscendental, formula, partial);
  op.scalar_function = ScalarFunction<Domain::kFloats, Formula>;
  return op;
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_MATH_ELEMENTWISE_ROWS_H_
