// The line that tells someone at a terminal how a long command is getting on.

#ifndef TOOLS_PROGRESS_H_
#define TOOLS_PROGRESS_H_

#include <future>
#include <thread>

#include "loopgrad/session.h"

namespace loopgrad::internal::cli {

// If stderr is a terminal, the line is there from two seconds after this is made until it is destroyed.
class ProgressLine {
 public:
  ProgressLine();
  ~ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  // Makes room for a message. A signal handler may call it.
  static void Erase();

 private:
  static void KeepDrawing(std::future<void> done);

  std::promise<void> done_;
  std::thread thread_;
};

// While it lives, the line also says which loop the session's run is in, and how far.
class ShowOnProgressLine {
 public:
  explicit ShowOnProgressLine(Session& session);
  ~ShowOnProgressLine();
  ShowOnProgressLine(const ShowOnProgressLine&) = delete;
  ShowOnProgressLine& operator=(const ShowOnProgressLine&) = delete;
};

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_PROGRESS_H_
