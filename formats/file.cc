#include "loopgrad/formats/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace loopgrad::internal {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;  // As many as Linux follows.
constexpr mode_t kPermissionBits = 0777;
constexpr mode_t kNewFileMode = 0666;  // Less the umask.

std::atomic<bool> has_begun_to_replace = false;

absl::Status ReadError(const std::string& path, int error) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot read '", path, "'"));
}

absl::Status WriteError(const std::string& path, int error) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write '", path, "'"));
}

absl::Status TooLarge(const std::string& path, size_t max_bytes) {
  return absl::OutOfRangeError(absl::StrCat("cannot read '", path, "': it holds more than ", max_bytes, " bytes"));
}

// Keeps signals from this thread while it lives, and then delivers them, except for SIGXFSZ: exceeding the limit on
// file size is reported by write() as well, and should be an error rather than the end of the process.
class HeldSignals {
 public:
  explicit HeldSignals(std::initializer_list<int> signals) {
    const sigset_t held = SetOf(signals);
    pthread_sigmask(SIG_BLOCK, &held, &previous_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

  ~HeldSignals() {
    const sigset_t discarded = SetOf({SIGXFSZ});
    const timespec no_wait{};
    sigtimedwait(&discarded, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
  }

 private:
  static sigset_t SetOf(std::initializer_list<int> signals) {
    sigset_t set;
    sigemptyset(&set);
    for (int signal : signals) sigaddset(&set, signal);
    return set;
  }

  sigset_t previous_;
};

// Where a file's content goes, once links are followed.
struct Destination {
  const OutputFile* file;
  fs::path target;
  std::optional<int> descriptor;      // Set if the path names one that this process has open.
  std::optional<mode_t> permissions;  // Set if there is a regular file to replace.
  bool is_stream = false;
};

std::optional<int> DescriptorNamedBy(const fs::path& path) {
  std::error_code error;
  int descriptor = 0;
  if (!absl::SimpleAtoi(path.filename().native(), &descriptor)) return std::nullopt;
  if (!fs::equivalent(path.parent_path(), "/dev/fd", error)) return std::nullopt;
  return descriptor;
}

// Follows links one by one, because the last may dangle, and because a descriptor's link must not be followed: that
// would replace the file which the shell opened for appending.
fs::path FollowLinks(fs::path path) {
  for (int i = 0; i < kMaxLinks && !DescriptorNamedBy(path); ++i) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

absl::StatusOr<Destination> Locate(const OutputFile& file) {
  Destination destination{.file = &file, .target = FollowLinks(file.path)};
  destination.descriptor = DescriptorNamedBy(destination.target);
  struct stat info;
  if (stat(file.path.c_str(), &info) != 0) {
    if (errno != ENOENT || !destination.target.has_filename()) return WriteError(file.path, errno);
    return destination;
  }
  if (S_ISDIR(info.st_mode)) return WriteError(file.path, EISDIR);
  destination.is_stream = destination.descriptor || !S_ISREG(info.st_mode);
  if (destination.is_stream) return destination;
  // A rename would get around the file's being read-only.
  if (access(file.path.c_str(), W_OK) != 0) return WriteError(file.path, errno);
  destination.permissions = info.st_mode & kPermissionBits;
  return destination;
}

absl::StatusOr<std::vector<Destination>> LocateAll(absl::Span<const OutputFile> files) {
  std::vector<Destination> destinations;
  absl::flat_hash_set<std::string> taken;
  for (const OutputFile& file : files) {
    absl::StatusOr<Destination> destination = Locate(file);
    if (!destination.ok()) return destination.status();
    std::error_code error;
    const fs::path canonical = fs::weakly_canonical(fs::absolute(destination->target, error), error);
    if (!destination->is_stream && !error && !taken.insert(canonical.native()).second) {
      return absl::InvalidArgumentError(absl::StrCat("cannot write '", file.path, "': two outputs would share it"));
    }
    destinations.push_back(*std::move(destination));
  }
  return destinations;
}

// Returns 0 or an errno.
int WriteAll(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = write(descriptor, content.data(), content.size());
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) content.remove_prefix(written);
  }
  return 0;
}

int WriteAll(int descriptor, const OutputFile& file) {
  const int error = WriteAll(descriptor, file.content);
  return error != 0 ? error : WriteAll(descriptor, file.tail);
}

absl::Status WriteStream(const Destination& destination) {
  const std::string& path = destination.file->path;
  const HeldSignals held({SIGXFSZ});
  const int descriptor = destination.descriptor ? fcntl(*destination.descriptor, F_DUPFD_CLOEXEC, 0)
                                                : open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY);
  if (descriptor < 0) return WriteError(path, errno);
  int error = WriteAll(descriptor, *destination.file);
  if (close(descriptor) != 0 && error == 0) error = errno;
  return error == 0 ? absl::OkStatus() : WriteError(path, error);
}

// The name does not contain the target's, which may already be as long as names can be.
fs::path TemporaryBeside(const fs::path& target) {
  static std::atomic<uint64_t> count = 0;
  return target.parent_path() / absl::StrCat(".loopgrad-", getpid(), "-", count++, ".tmp");
}

// The replacement of one regular file, in steps that can be undone. Removes its temporary files when it ends.
class Replacement {
 public:
  explicit Replacement(const Destination& destination) : destination_(destination) {}
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  ~Replacement() {
    if (!staged_.empty()) unlink(staged_.c_str());
    if (!backup_.empty()) unlink(backup_.c_str());
  }

  // Writes the content beside the target.
  absl::Status Stage() {
    const int descriptor = CreateStaged();
    if (descriptor < 0) return Error(errno);
    // Some file systems have no permissions, which is no reason to fail.
    if (destination_.permissions) fchmod(descriptor, *destination_.permissions);
    int error = WriteAll(descriptor, *destination_.file);
    if (error == 0 && fsync(descriptor) != 0 && errno != EINVAL) error = errno;
    if (close(descriptor) != 0 && error == 0) error = errno;
    return error == 0 ? absl::OkStatus() : Error(error);
  }

  // Keeps the old file for Undo: by a second name if the file system has links, so that the first stays valid.
  absl::Status BackUp() {
    if (!destination_.permissions) return absl::OkStatus();
    fs::path backup = TemporaryBeside(destination_.target);
    if (link(target(), backup.c_str()) != 0 && rename(target(), backup.c_str()) != 0) return Error(errno);
    backup_ = std::move(backup);
    return absl::OkStatus();
  }

  absl::Status Commit() {
    if (rename(staged_.c_str(), target()) != 0) return Error(errno);
    staged_.clear();
    committed_ = true;
    return absl::OkStatus();
  }

  void Undo() {
    if (committed_ && !destination_.permissions) unlink(target());
    // A backup that cannot be put back is the only copy, and so is spared.
    if (!backup_.empty() && rename(backup_.c_str(), target()) != 0) backup_.clear();
  }

 private:
  const char* target() const { return destination_.target.c_str(); }
  absl::Status Error(int error) const { return WriteError(destination_.file->path, error); }

  int CreateStaged() {
    while (true) {
      fs::path path = TemporaryBeside(destination_.target);
      const int descriptor =
          open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, destination_.permissions.value_or(kNewFileMode));
      if (descriptor >= 0) staged_ = std::move(path);
      if (descriptor >= 0 || errno != EEXIST) return descriptor;
    }
  }

  const Destination& destination_;
  fs::path staged_;
  fs::path backup_;
  bool committed_ = false;
};

absl::Status CommitAll(std::deque<Replacement>& replacements) {
  absl::Cleanup undo = [&] {
    for (Replacement& replacement : replacements) replacement.Undo();
  };
  for (Replacement& replacement : replacements) {
    const bool is_last = &replacement == &replacements.back();  // Nothing can fail after it.
    absl::Status status = is_last ? absl::OkStatus() : replacement.BackUp();
    if (status.ok()) status = replacement.Commit();
    if (!status.ok()) return status;
  }
  std::move(undo).Cancel();
  return absl::OkStatus();
}

absl::Status ReplaceRegularFiles(absl::Span<const Destination> destinations) {
  // Ctrl-C waits until the temporary files are gone.
  const HeldSignals held({SIGXFSZ, SIGINT, SIGTERM, SIGHUP});
  std::deque<Replacement> replacements;
  for (const Destination& destination : destinations) {
    if (destination.is_stream) continue;
    has_begun_to_replace = true;
    if (absl::Status status = replacements.emplace_back(destination).Stage(); !status.ok()) return status;
  }
  return CommitAll(replacements);
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY);
  if (descriptor < 0) return ReadError(path, errno);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };

  std::string content;
  if (struct stat info; fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode)) {
    if (std::cmp_greater(info.st_size, max_bytes)) return TooLarge(path, max_bytes);
    content.reserve(info.st_size);
  }
  std::array<char, 65536> buffer;
  while (const ssize_t count = read(descriptor, buffer.data(), buffer.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return ReadError(path, errno);
    if (std::cmp_greater(count, max_bytes - content.size())) return TooLarge(path, max_bytes);
    content.append(buffer.data(), count);
  }
  return content;
}

absl::Status WriteFile(const std::string& path, std::string content) {
  const OutputFile file{path, std::move(content)};
  return WriteFiles({&file, 1});
}

absl::Status WriteFiles(absl::Span<const OutputFile> files) {
  const absl::StatusOr<std::vector<Destination>> destinations = LocateAll(files);
  if (!destinations.ok()) return destinations.status();
  // Streams go first: one may block or raise SIGPIPE, and no temporary file should exist then.
  for (const Destination& destination : *destinations) {
    if (!destination.is_stream) continue;
    if (absl::Status status = WriteStream(destination); !status.ok()) return status;
  }
  return ReplaceRegularFiles(*destinations);
}

bool HasBegunToReplaceFiles() { return has_begun_to_replace; }

}  // namespace loopgrad::internal
