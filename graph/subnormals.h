// Treating subnormal numbers as zeros, as TensorFlow does. Many processors take a hundred cycles over each, and the
// cotangent of a long damped recurrence ends among them.
#ifndef LOOPGRAD_GRAPH_SUBNORMALS_H_
#define LOOPGRAD_GRAPH_SUBNORMALS_H_

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include <cstdint>

namespace loopgrad::internal {

// While it lives, this thread flushes subnormal operands and results to zero, or keeps them.
class SubnormalMode {
 public:
  explicit SubnormalMode(bool flushes) : before_(Control() & kFlush), own_(flushes ? kFlush : 0) {
    if (own_ != before_) SetControl((Control() & ~kFlush) | own_);
  }
  ~SubnormalMode() {
    if (own_ != before_) SetControl((Control() & ~kFlush) | before_);
  }
  SubnormalMode(const SubnormalMode&) = delete;
  SubnormalMode& operator=(const SubnormalMode&) = delete;

  // Of this thread, now.
  static bool Flushes() { return (Control() & kFlush) != 0; }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 0x8040;  // MXCSR's "flush to zero" and "denormals are zero".
  static uint64_t Control() { return _mm_getcsr(); }
  static void SetControl(uint64_t bits) { _mm_setcsr(static_cast<uint32_t>(bits)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = uint64_t{1} << 24;  // FPCR's FZ.
  static uint64_t Control() {
    uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void SetControl(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
  static constexpr uint64_t kFlush = 0;
  static uint64_t Control() { return 0; }
  static void SetControl(uint64_t /*bits*/) {}
#endif

  uint64_t before_;
  uint64_t own_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_SUBNORMALS_H_
