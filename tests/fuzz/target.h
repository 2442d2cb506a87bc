// What each fuzzer defines, and how it reports a fault.

#ifndef LOOPGRAD_TESTS_FUZZ_TARGET_H_
#define LOOPGRAD_TESTS_FUZZ_TARGET_H_

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "absl/status/status.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace loopgrad::fuzz {

inline std::string_view AsText(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

// Ends the process, which is all that libFuzzer notices.
inline void Require(bool condition, std::string_view promise, const absl::Status& cause = {}) {
  if (condition) return;
  std::cerr << "It is not true that " << promise << ". " << cause.message() << "\n";
  std::abort();
}

inline void Require(const absl::Status& status, std::string_view promise) { Require(status.ok(), promise, status); }

}  // namespace loopgrad::fuzz

#endif  // LOOPGRAD_TESTS_FUZZ_TARGET_H_
