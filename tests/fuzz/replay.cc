// Gives a fuzzer's target each of its seeds, which include the inputs that once made it fail.

#include <gtest/gtest.h>

#include <filesystem>
#include <iostream>

#include "loopgrad/formats/file.h"
#include "tests/fuzz/target.h"

namespace loopgrad::fuzz {
namespace {

TEST(Seeds, BreakNoPromise) {
  int count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator("tests")) {
    if (entry.is_directory() || entry.path().parent_path() == "tests/fuzz") continue;
    std::cerr << entry.path() << "\n";
    const absl::StatusOr<std::string> seed = internal::ReadFile(entry.path());
    ASSERT_TRUE(seed.ok()) << seed.status();
    EXPECT_EQ(LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(seed->data()), seed->size()), 0);
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace loopgrad::fuzz
