// A variable that a loop of machine code works on by itself.

#ifndef LOOPGRAD_COMPILER_LOAN_H_
#define LOOPGRAD_COMPILER_LOAN_H_

#include "absl/status/statusor.h"
#include "loopgrad/compiler/ir/program.h"
#include "loopgrad/graph/value.h"

namespace loopgrad::internal::native {

// Other threads see the variable as it was until the loan is returned, and may write it meanwhile.
class Loan {
 public:
  // The shape that the variable of `handle` declares must be static.
  static absl::StatusOr<Loan> Of(const Value& handle, LoanUse use);

  // The code reads and writes both in place. The state is an int32 LoanState.
  const Array& elements() const { return elements_; }
  const Array& state() const { return state_; }

  // Writes the variable, if the code has. What another thread added meanwhile is kept if the code only added, and so
  // are the elements that the code left as they were.
  absl::Status Return() const;

 private:
  Value handle_;
  LoanUse use_ = LoanUse::kReads;
  Array original_;
  Array elements_;
  Array state_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOAN_H_
