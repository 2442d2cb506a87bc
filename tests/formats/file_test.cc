#include "loopgrad/formats/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "tests/formats/folder_test.h"

namespace loopgrad::internal {
namespace {

namespace fs = std::filesystem;
using testing::IsEmpty;
using testing::UnorderedElementsAre;
using FileTest = FolderTest;

TEST_F(FileTest, ReadsWhatWasWritten) {
  const std::string content = std::string("a\0\r\n\xff", 5) + std::string(200'000, 'x');
  for (const std::string& name : {std::string("é $(a) 'b'"), std::string(255, 'n')}) {
    ASSERT_EQ(WriteFile(name, content), absl::OkStatus());
    EXPECT_EQ(Get(name), content);
    EXPECT_EQ(ReadFile(name).value(), content);
  }
  EXPECT_EQ(Names().size(), 2);
}

TEST_F(FileTest, ErrorsNameThePathAndTheCause) {
  fs::create_directory("folder");
  fs::create_symlink("circle", "circle");
  Put("file", "12345");
  EXPECT_THAT(ReadFile("absent").status(), FailsWith("cannot read 'absent': No such file"));
  EXPECT_THAT(ReadFile("folder").status(), FailsWith("'folder': Is a directory"));
  EXPECT_THAT(ReadFile("file", 4).status(), FailsWith("'file': it holds more than 4 bytes"));
  EXPECT_EQ(ReadFile("file", 5).value(), "12345");
  EXPECT_THAT(WriteFile("folder", ""), FailsWith("cannot write 'folder': Is a directory"));
  EXPECT_THAT(WriteFile("file/below", ""), FailsWith("'file/below': Not a directory"));
  EXPECT_THAT(WriteFile("absent/below", ""), FailsWith("'absent/below': No such file"));
  EXPECT_THAT(WriteFile("circle", ""), FailsWith("'circle': Too many levels"));
  EXPECT_THAT(WriteFile("", ""), FailsWith("'': No such file"));
  EXPECT_THAT(Names(), UnorderedElementsAre("folder", "circle", "file"));
}

TEST_F(FileTest, KeepsPermissions) {
  Put("file", "old");
  const fs::perms permissions = fs::perms::owner_all | fs::perms::group_write;
  fs::permissions("file", permissions);
  ASSERT_EQ(WriteFile("file", "new"), absl::OkStatus());
  EXPECT_EQ(fs::status("file").permissions(), permissions);
}

TEST_F(FileTest, WritesThroughLinksEvenIfTheyDangle) {
  fs::create_directory("folder");
  fs::create_symlink("../file", "folder/link");
  fs::create_symlink("folder/link", "link");
  for (const char* content : {"created", "replaced"}) {
    ASSERT_EQ(WriteFile("link", content), absl::OkStatus());
    EXPECT_EQ(Get("file"), content);
    EXPECT_TRUE(fs::is_symlink("link") && fs::is_symlink("folder/link"));
  }
}

TEST_F(FileTest, AppendsToADescriptorThatWasOpenedSo) {
  Put("log", "first ");
  const int descriptor = open("log", O_WRONLY | O_APPEND);
  fs::create_symlink("/dev/fd/" + std::to_string(descriptor), "stdout");
  EXPECT_EQ(WriteFile("stdout", "second"), absl::OkStatus());
  EXPECT_EQ(close(descriptor), 0);
  EXPECT_EQ(Get("log"), "first second");
}

TEST_F(FileTest, WritesAndReadsAPipe) {
  ASSERT_EQ(mkfifo("pipe", 0600), 0);
  const std::string content(300'000, 'p');
  const std::jthread writer([&] { EXPECT_EQ(WriteFile("pipe", content), absl::OkStatus()); });
  EXPECT_EQ(ReadFile("pipe").value(), content);
  EXPECT_TRUE(fs::is_fifo("pipe"));
}

TEST_F(FileTest, WritesSeveralFiles) {
  Put("a", "old");
  Put("c", "old");
  ASSERT_EQ(WriteFiles({{"a", "1"}, {"b", "2"}, {"c", "3"}}), absl::OkStatus());
  EXPECT_EQ(Get("a") + Get("b") + Get("c"), "123");
  EXPECT_THAT(Names(), UnorderedElementsAre("a", "b", "c"));
}

TEST_F(FileTest, AFullDiskChangesNothing) {
  Put("old", "old");
  rlimit previous;
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &previous), 0);
  const rlimit small{.rlim_cur = 100, .rlim_max = previous.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const absl::Status status = WriteFiles({{"old", "fits"}, {"new", "fits"}, {"large", std::string(101, 'x')}});
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &previous), 0);
  EXPECT_THAT(status, FailsWith("'large': File too large"));
  EXPECT_THAT(Names(), UnorderedElementsAre("old"));
  EXPECT_EQ(Get("old"), "old");
}

TEST_F(FileTest, AFailedRenameUndoesTheEarlierOnes) {
  Put("old", "old");
  ASSERT_EQ(mkfifo("pipe", 0600), 0);
  // The writer waits at the pipe after it has checked the paths, and then finds a folder in its way.
  const std::jthread reader([] {
    std::ifstream pipe("pipe");
    fs::create_directory("blocked");
    pipe.ignore(std::numeric_limits<std::streamsize>::max());
  });
  EXPECT_THAT(WriteFiles({{"pipe", std::string(2'000'000, 'p')}, {"old", "1"}, {"new", "2"}, {"blocked", "3"}}),
              FailsWith("'blocked': Is a directory"));
  EXPECT_THAT(Names(), UnorderedElementsAre("old", "pipe", "blocked"));
  EXPECT_EQ(Get("old"), "old");
}

TEST_F(FileTest, RefusesTwoNamesOfOneFile) {
  EXPECT_THAT(WriteFiles({{"a", "1"}, {"./a", "2"}}), FailsWith("'./a': two outputs would share it"));
  EXPECT_THAT(Names(), IsEmpty());
}

}  // namespace
}  // namespace loopgrad::internal
