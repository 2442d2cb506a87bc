// What the tests of files share.

#ifndef TESTS_GRAPH_IO_FOLDER_TEST_H_
#define TESTS_GRAPH_IO_FOLDER_TEST_H_

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace loopgrad::internal {

// Matches a Status that is an error with these words in its message.
MATCHER_P(FailsWith, words, std::string("fails with ") + words) {
  return !arg.ok() && std::string(arg.message()).find(words) != std::string::npos;
}

// Runs each test in an empty working directory of its own.
class FolderTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    std::filesystem::current_path(folder_);
  }

  void TearDown() override {
    std::filesystem::current_path(previous_);
    std::filesystem::remove_all(folder_);
  }

  // Writes a file without the code under test.
  static void Put(const std::string& path, const std::string& content) { std::ofstream(path) << content; }

  // Reads a file without the code under test.
  static std::string Get(const std::string& path) {
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  // The names in the folder, hidden ones too.
  static std::vector<std::string> Names() {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(".")) names.push_back(entry.path().filename());
    return names;
  }

 private:
  std::filesystem::path previous_ = std::filesystem::current_path();
  std::string folder_ = ::testing::TempDir() + "folder-XXXXXX";
};

}  // namespace loopgrad::internal

#endif  // TESTS_GRAPH_IO_FOLDER_TEST_H_
