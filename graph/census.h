// Counting the objects that are alive, so that tests can tell that nothing outlives its users.

#ifndef LOOPGRAD_GRAPH_CENSUS_H_
#define LOOPGRAD_GRAPH_CENSUS_H_

#include <atomic>
#include <cstdint>

namespace loopgrad::internal {

// Off unless a test sets it, as threads would fight over the counts. Only differences of those mean anything.
inline std::atomic<bool> census_is_open = false;

// As a member of `T`, counts the objects of that type.
template <typename T>
class Counted {
 public:
  Counted() { Add(1); }
  Counted(const Counted& /*other*/) { Add(1); }
  Counted& operator=(const Counted&) = default;
  ~Counted() { Add(-1); }

  static int64_t alive() { return alive_; }

 private:
  static void Add(int64_t change) {
    if (census_is_open.load(std::memory_order_relaxed)) alive_ += change;
  }

  static inline std::atomic<int64_t> alive_ = 0;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_CENSUS_H_
