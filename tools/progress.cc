#include "tools/progress.h"

#include <pthread.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/str_format.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/text/escape.h"
#include "loopgrad/session_access.h"
#include "tools/peak_memory.h"
#include "tools/stopwatch.h"

namespace loopgrad::internal::cli {
namespace {

constexpr double kQuietSeconds = 2;
constexpr std::chrono::milliseconds kRefreshInterval(250);
constexpr size_t kUsualColumns = 80;
constexpr std::string_view kEraseLine = "\r\x1b[K";

std::atomic<bool> is_drawn = false;
std::mutex shown_mutex;
Session* shown = nullptr;  // Guarded by `shown_mutex`.

void Write(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

bool CanEraseLines() {
  const char* terminal = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

// A job in the background would draw over what its user types.
bool IsInBackground() {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return foreground != -1 && foreground != getpgrp();
}

// A line that wraps cannot be erased. No character takes more columns than bytes.
std::string CutToWidth(std::string line) {
  winsize window{};
  const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  size_t end = (is_known ? window.ws_col : kUsualColumns) - 1;
  if (line.size() <= end) return line;
  const auto continues_a_character = [](unsigned char byte) { return (byte & 0xC0U) == 0x80; };
  while (end > 0 && continues_a_character(line[end])) --end;
  line.resize(end);
  return line;
}

RunPosition AskPosition() {
  const std::lock_guard lock(shown_mutex);
  return shown ? SessionAccess::AskPosition(*shown) : RunPosition();
}

void Show(Session* session) {
  const std::lock_guard lock(shown_mutex);
  shown = session;
}

}  // namespace

ProgressLine::ProgressLine() {
  if (!CanEraseLines()) return;
  // The thread inherits the mask. Signals are for the command's thread, which holds them back while it writes files.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  try {
    thread_ = std::thread(KeepDrawing, done_.get_future());
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the command works without the line.
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

ProgressLine::~ProgressLine() {
  done_.set_value();
  if (thread_.joinable()) thread_.join();
  Erase();
}

void ProgressLine::Erase() {
  if (is_drawn.exchange(false)) Write(kEraseLine);
}

void ProgressLine::KeepDrawing(std::future<void> done) {
  const Stopwatch stopwatch;
  while (done.wait_for(kRefreshInterval) == std::future_status::timeout) {
    // Asked before it is needed too, as each answer is to the question before.
    const std::string position = AskPosition().ToString();
    if (stopwatch.seconds() < kQuietSeconds || IsInBackground()) continue;
    std::string line = absl::StrFormat("loopgrad: %.0f s, %d MiB", stopwatch.seconds(), PeakResidentBytes() >> 20);
    if (!position.empty()) line += Text(", ", Legible(position));
    is_drawn = true;
    Write(Text(kEraseLine, CutToWidth(std::move(line))));
  }
}

ShowOnProgressLine::ShowOnProgressLine(Session& session) { Show(&session); }

ShowOnProgressLine::~ShowOnProgressLine() { Show(nullptr); }

}  // namespace loopgrad::internal::cli
