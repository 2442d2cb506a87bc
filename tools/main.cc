// The `loopgrad` command.

#include <malloc.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <system_error>
#include <vector>

#include "tools/command_line.h"
#include "tools/interrupt.h"
#include "tools/progress.h"

namespace {

bool Write(const std::string& text, std::FILE* stream) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

}  // namespace

int main(int argc, char** argv) {
  namespace cli = loopgrad::internal::cli;
  // A write that would raise one of these fails instead.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  cli::HandleInterrupts();
  cli::HandleOutOfMemory();
  // What the compiling thread frees then serves the run.
  mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe): there is one thread yet.

  cli::Outcome outcome = [&] {
    const cli::ProgressLine progress;
    return cli::RunCommandLine(std::vector<std::string>(argv + 1, argv + argc));
  }();
  if (!Write(outcome.out, stdout)) {
    outcome.Say("cannot write to stdout: " + std::generic_category().message(errno));
    outcome.status = cli::kFailed;
  }
  Write(outcome.err, stderr);
  // Everything is written, and the system frees memory faster than destructors do.
  std::_Exit(outcome.status);
}
