#include "tools/interrupt.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <new>
#include <string_view>

#include "loopgrad/formats/file.h"
#include "tools/outcome.h"
#include "tools/progress.h"

namespace loopgrad::internal::cli {
namespace {

// How long a cancelled run has to end. One that is inside a long kernel may take longer.
constexpr unsigned kGraceSeconds = 1;

pthread_t command_thread;
std::atomic<Session*> running = nullptr;
std::atomic<bool> interrupted = false;

[[noreturn]] void EndWith(std::string_view message) {
  ProgressLine::Erase();
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(kFailed);
}

void EndAtOnce(int /*signal*/) { EndWith("loopgrad: interrupted\n"); }

void OnInterrupt(int signal) {
  // The command's thread holds the signal back while it has temporary files, and another must not get around that.
  if (pthread_equal(pthread_self(), command_thread) == 0) {
    pthread_kill(command_thread, signal);
    return;
  }
  if (HasBegunToReplaceFiles()) return;
  Session* session = running.load();
  if (session == nullptr || interrupted.exchange(true)) return EndAtOnce(signal);
  session->Cancel();
  std::signal(SIGALRM, EndAtOnce);
  alarm(kGraceSeconds);
}

}  // namespace

void HandleInterrupts() {
  command_thread = pthread_self();
  // A shell starts background jobs with the signal ignored, and means it.
  if (std::signal(SIGINT, OnInterrupt) == SIG_IGN) std::signal(SIGINT, SIG_IGN);
}

void HandleOutOfMemory() {
  std::set_new_handler([] {
    // Unwinding removes the temporary files.
    if (HasBegunToReplaceFiles()) throw std::bad_alloc();
    EndWith("loopgrad: out of memory\n");
  });
}

DeferInterrupts::DeferInterrupts() {
  sigset_t deferred;
  sigemptyset(&deferred);
  sigaddset(&deferred, SIGINT);
  pthread_sigmask(SIG_BLOCK, &deferred, &previous_);
}

DeferInterrupts::~DeferInterrupts() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

CancelOnInterrupt::CancelOnInterrupt(Session& session) { running = &session; }

CancelOnInterrupt::~CancelOnInterrupt() { running = nullptr; }

absl::Status CheckNotInterrupted() { return interrupted ? absl::CancelledError("interrupted") : absl::OkStatus(); }

}  // namespace loopgrad::internal::cli
