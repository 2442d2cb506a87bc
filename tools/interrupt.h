// Ctrl-C.

#ifndef TOOLS_INTERRUPT_H_
#define TOOLS_INTERRUPT_H_

#include "absl/status/status.h"
#include "loopgrad/api/session.h"

namespace loopgrad::internal::cli {

// From now on, Ctrl-C ends the process with status 1. Call it on the thread that runs the command.
void HandleInterrupts();

// While it lives, Ctrl-C cancels the session's run instead, so that the run's error can say where it was.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(Session& session);
  ~CancelOnInterrupt();
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
};

// Fails if Ctrl-C was pressed, which a run that was about to end may not have noticed.
absl::Status CheckNotInterrupted();

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_INTERRUPT_H_
