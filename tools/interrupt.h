// What ends the command early: Ctrl-C, and a lack of memory.

#ifndef TOOLS_INTERRUPT_H_
#define TOOLS_INTERRUPT_H_

#include <csignal>

#include "absl/status/status.h"
#include "loopgrad/session.h"

namespace loopgrad::internal::cli {

// From now on, Ctrl-C ends the process with status 1, unless that has begun to replace files: then it is left to
// finish. Call it on the thread that runs the command.
void HandleInterrupts();

// From now on, so does an allocation that fails. Not every library survives the exception.
void HandleOutOfMemory();

// While it lives, Ctrl-C waits.
class DeferInterrupts {
 public:
  DeferInterrupts();
  ~DeferInterrupts();
  DeferInterrupts(const DeferInterrupts&) = delete;
  DeferInterrupts& operator=(const DeferInterrupts&) = delete;

 private:
  sigset_t previous_;
};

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
