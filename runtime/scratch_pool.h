// The memory that compiled code keeps between runs, as page faults would cost more than the arithmetic.

#ifndef LOOPGRAD_RUNTIME_SCRATCH_POOL_H_
#define LOOPGRAD_RUNTIME_SCRATCH_POOL_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace loopgrad::internal {

class Executable;

// The buffers and tapes of one run at a time.
class Scratch {
 public:
  virtual ~Scratch() = default;
  virtual int64_t bytes() const = 0;
};

// The idle scratch of all the code of one session or Jit function. There is code for each fed shape, so what one run
// takes anew must come out of what the others keep. Any number of threads may use it.
class ScratchPool {
 public:
  // Null if `owner` has none here.
  std::unique_ptr<Scratch> Take(const Executable* owner);
  void Put(const Executable* owner, std::unique_ptr<Scratch> scratch);
  void FreeAllOf(const Executable* owner);

  // Called before a scratch of `owner` grows to `bytes`. Frees that of other code, least recently used first, until
  // what is left is little more than the largest piece, and fits beside `bytes` in `memory_limit` unless that is zero.
  void MakeRoom(const Executable* owner, int64_t bytes, int64_t memory_limit);

 private:
  struct Entry {
    const Executable* owner;
    std::unique_ptr<Scratch> scratch;
  };

  std::mutex mutex_;
  std::vector<Entry> idle_;  // The most recently used is last.
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_SCRATCH_POOL_H_
