#include "loopgrad/graph/out_of_memory.h"

#include <sys/mman.h>

#include <cstdlib>

namespace loopgrad::internal {
namespace {

constexpr int64_t kNodesBetweenChecks = 64;
// Room for those nodes, and for every table that has an entry for each node to double.
constexpr int64_t kLeastHeadroom = int64_t{1} << 20;
constexpr int64_t kHeadroomPerNode = 256;

thread_local int64_t unchecked_nodes = kNodesBetweenChecks;

const absl::Status& SharedError() {
  static const auto* const kError = new absl::Status(absl::ResourceExhaustedError("out of memory"));
  return *kError;
}

// Made when the program starts, while there is memory for it.
[[maybe_unused]] const absl::Status& early_error = SharedError();

}  // namespace

absl::Status OutOfMemoryError() { return SharedError(); }

bool CanMap(int64_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory != MAP_FAILED) munmap(memory, bytes);
  return memory != MAP_FAILED;
}

void KeepHeadroom(int64_t present, int64_t added) {
  unchecked_nodes += added;
  if (unchecked_nodes < kNodesBetweenChecks) return;
  if (const int64_t bytes = kLeastHeadroom + (present + added) * kHeadroomPerNode; !CanMap(bytes)) {
    // The allocator may have room of its own. Asking it first would change how it serves large requests.
    void* volatile block = std::malloc(bytes);
    if (block == nullptr) throw std::bad_alloc();
    std::free(block);
  }
  unchecked_nodes = 0;
}

}  // namespace loopgrad::internal
