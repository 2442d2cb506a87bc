// What the command asks of a Session beyond the public API.

#ifndef LOOPGRAD_SESSION_ACCESS_H_
#define LOOPGRAD_SESSION_ACCESS_H_

#include "loopgrad/runtime/run_context.h"
#include "loopgrad/session.h"

namespace loopgrad::internal {

struct SessionAccess {
  // As SharedState::AskPosition. Any thread may call it.
  static RunPosition AskPosition(Session& session);
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_SESSION_ACCESS_H_
