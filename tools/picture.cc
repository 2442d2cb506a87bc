#include "tools/picture.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>

#include "absl/strings/ascii.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::cli {
namespace {

struct Closer {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Closer>;

// The child's stdin, stdout and stderr. They are nameless files, as pipes could fill up and block both processes.
using Streams = std::array<File, 3>;

absl::StatusOr<Streams> OpenStreams(const std::string& input) {
  Streams streams;
  for (File& stream : streams) {
    stream.reset(std::tmpfile());
    if (!stream) return absl::ErrnoToStatus(errno, "cannot make a temporary file");
  }
  std::FILE* in = streams[STDIN_FILENO].get();
  if (std::fwrite(input.data(), 1, input.size(), in) != input.size() || std::fflush(in) != 0 ||
      lseek(fileno(in), 0, SEEK_SET) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write a temporary file");
  }
  return streams;
}

std::string ContentOf(const File& file) {
  std::string content;
  std::array<char, 65536> buffer;
  while (true) {
    const ssize_t count = pread(fileno(file.get()), buffer.data(), buffer.size(), std::ssize(content));
    if (count <= 0) return content;
    content.append(buffer.data(), count);
  }
}

absl::StatusOr<pid_t> StartDot(const std::string& format, const Streams& streams) {
  std::string program = "dot";
  std::string flag = "-T" + format;
  const std::array<char*, 3> arguments = {program.data(), flag.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < std::ssize(streams); ++i) posix_spawn_file_actions_adddup2(&actions, fileno(streams[i].get()), i);
  pid_t child = 0;
  const int error = posix_spawnp(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) return absl::NotFoundError("Graphviz's 'dot' is not on the PATH; install it, or leave out -o");
  if (error != 0) return absl::ErrnoToStatus(error, "cannot start Graphviz's 'dot'");
  return child;
}

}  // namespace

absl::StatusOr<std::string> DrawPicture(const std::string& source, const std::string& format) {
  LG_ASSIGN_OR_RETURN(const Streams streams, OpenStreams(source));
  LG_ASSIGN_OR_RETURN(const pid_t child, StartDot(format, streams));
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return absl::ErrnoToStatus(errno, "cannot wait for Graphviz");
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return ContentOf(streams[STDOUT_FILENO]);
  const std::string complaint = ContentOf(streams[STDERR_FILENO]);
  return absl::UnknownError(
      Text("Graphviz failed", complaint.empty() ? "" : ": ", absl::StripAsciiWhitespace(complaint)));
}

}  // namespace loopgrad::internal::cli
