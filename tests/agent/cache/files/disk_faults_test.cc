// These tests cause real faults on real file systems. Whatever happens, CacheRig checks the bytes
// of every hit.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "agent/cache/cache_metrics.h"
#include "agent/cache/files/file_store.h"
#include "core/base/file.h"
#include "tests/agent/cache/cache_rig.h"
#include "tests/agent/cache/test_blocks.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

class DiskFaultTest : public testing::Test {
 protected:
  ~DiskFaultTest() override {
    if (mounted_) umount2(root_.c_str(), MNT_DETACH);
  }

  CacheOptions Options(int host_blocks) const { return OptionsFor(root_, host_blocks, 100); }

  bool MountDiskFor(int blocks) {
    const std::string size = fmt::format("size={}", blocks * kFileBytes);
    mounted_ = UsePrivateMounts() && mount("tmpfs", root_.c_str(), "tmpfs", 0, size.c_str()) == 0;
    return mounted_;
  }

  const TempFolder folder_;
  const fs::path root_ = folder_.path();
  const std::vector<BlockKey> keys_ = Chain("a", 4);
  bool mounted_ = false;
};

TEST_F(DiskFaultTest, AFlippedBitAnywhereIsACountedMissAndTheBlockCanBeStoredAgain) {
  CacheRig rig(Options(0));
  rig.Save(keys_);
  const std::vector<int64_t> offsets = {0,  8,    12,   16,   24,     32,     48,
                                        56, 2000, 4095, 4096, 14'095, 14'096, kFileBytes - 1};
  ExpectOneLogLine(rig.PathOf(keys_[1]), [&] {
    for (const int64_t offset : offsets) {
      std::string bytes = Must(ReadFile(rig.PathOf(keys_[1])));
      bytes[offset] ^= 1;
      WriteFile(rig.PathOf(keys_[1]), bytes);
      EXPECT_EQ(rig.Load(keys_), 3) << offset;
      EXPECT_EQ(rig.Lookup(keys_).size(), 1);
      rig.Save({keys_[1]});
    }
  });
  EXPECT_EQ(rig.Errors("corrupt"), offsets.size());
  EXPECT_EQ(rig.Load(keys_), 4);
}

TEST_F(DiskFaultTest, DeletedShortenedAndSwappedFilesAreCountedMisses) {
  CacheRig rig(Options(0));
  rig.Save(keys_);
  fs::rename(rig.PathOf(keys_[1]), rig.PathOf(keys_[2]));
  fs::resize_file(rig.PathOf(keys_[3]), kFileBytes - 1);
  EXPECT_EQ(rig.Load(keys_), 1);
  EXPECT_EQ(rig.Errors("missing"), 1);
  EXPECT_EQ(rig.Errors("corrupt"), 2);
  rig.Flush();
  EXPECT_EQ(FilesUnder(root_, ".kv").size(), 1);

  fs::resize_file(rig.PathOf(keys_[0]), 0);
  CacheRig restarted(Options(0));
  restarted.Flush();
  EXPECT_EQ(restarted.Errors("corrupt"), 1);
  EXPECT_EQ(FilesUnder(root_, ".kv").size(), 0);
}

TEST_F(DiskFaultTest, TheFolderMayBeDeletedWhileInUse) {
  CacheRig rig(Options(0));
  rig.Save(keys_);
  fs::remove_all(root_);
  EXPECT_EQ(rig.Load(keys_), 0);
  rig.Save(keys_);
  EXPECT_EQ(rig.Load(keys_), 4);
}

TEST_F(DiskFaultTest, AfterAKillInMidWriteWholeFilesAreHitsAndThePartialOneGoes) {
  const CacheOptions options = Options(0);
  const FileStore store(root_, NamespaceOf(options));
  const std::string bytes = ContentOf(keys_[0], kBlockBytes);
  CacheRig(options).Save(keys_);

  const pid_t writer = fork();
  ASSERT_GE(writer, 0);
  if (writer == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  while (writer == 0) {
    if (!store.Write(keys_[0], std::as_bytes(std::span(bytes)), absl::Now()).ok()) _exit(1);
  }
  const auto is_in_mid_write = [this] {
    const std::vector<fs::path> partial = FilesUnder(root_, ".partial");
    return !partial.empty() && fs::file_size(partial[0]) > 0;
  };
  do {
    kill(writer, SIGCONT);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    kill(writer, SIGSTOP);
    int status = 0;
    ASSERT_TRUE(waitpid(writer, &status, WUNTRACED) == writer && WIFSTOPPED(status));
  } while (!is_in_mid_write());

  CacheRig(options).Flush();
  EXPECT_TRUE(is_in_mid_write()) << "a live writer's file was removed";
  kill(writer, SIGKILL);
  waitpid(writer, nullptr, 0);

  CacheRig rig(options);
  EXPECT_EQ(rig.Load(keys_), 4);
  rig.Flush();
  EXPECT_EQ(FilesUnder(root_, ".partial").size(), 0);
  EXPECT_EQ(CacheUsedBytes(rig.metrics(), Tier::kNvme).Value(), 4 * kFileBytes);
}

TEST_F(DiskFaultTest, OnAFullDiskNewBlocksReplaceOldOnes) {
  if (!MountDiskFor(10)) GTEST_SKIP() << "this system does not let a test mount a tmpfs";
  CacheRig rig(Options(0));
  ExpectOneLogLine("No space left", [&] {
    rig.Save(Chain("b", 30));
    rig.Save(keys_);
  });
  EXPECT_GE(rig.Errors("full"), 1);
  EXPECT_EQ(rig.Load(keys_), 4);
  EXPECT_EQ(FilesUnder(root_, ".partial").size(), 0);
}

TEST_F(DiskFaultTest, TheBlocksThatFindADiskOutOfSpaceOrInodesAreStillWritten) {
  for (const std::string& limit :
       {fmt::format("size={}", 20 * kFileBytes), std::string("nr_inodes=290")}) {
    SCOPED_TRACE(limit);
    if (!UsePrivateMounts() || mount("tmpfs", root_.c_str(), "tmpfs", 0, limit.c_str()) != 0) {
      GTEST_SKIP() << "this system does not let a test mount a tmpfs";
    }
    CacheRig rig(OptionsFor(root_, 0, 1000));
    for (int chain = 0; chain < 60; ++chain) {
      const std::vector<BlockKey> keys = Chain(std::to_string(chain), 4);
      rig.Save(keys);
      EXPECT_EQ(rig.Load(keys), 4) << chain;
    }
    EXPECT_GE(rig.Errors("full"), 1);
    umount2(root_.c_str(), MNT_DETACH);
  }
}

TEST_F(DiskFaultTest, TimesInTheFutureAreCorrectedSoThatRestartsDoNotRenewThem) {
  CacheRig rig(Options(0));
  rig.Save(keys_);
  for (const BlockKey& key : keys_) {
    fs::last_write_time(rig.PathOf(key), fs::file_time_type::clock::now() + std::chrono::hours(99));
  }
  CacheRig restarted(Options(0));
  restarted.Flush();
  for (const BlockKey& key : keys_) {
    EXPECT_LT(fs::last_write_time(rig.PathOf(key)), fs::file_time_type::clock::now());
  }
  EXPECT_EQ(restarted.Load(keys_), 4);
}

TEST_F(DiskFaultTest, AReadOnlyDiskStillGivesWhatItHas) {
  if (!MountDiskFor(10)) GTEST_SKIP() << "this system does not let a test mount a tmpfs";
  CacheRig(Options(0)).Save(keys_);
  ASSERT_EQ(mount(nullptr, root_.c_str(), nullptr, MS_REMOUNT | MS_RDONLY, nullptr), 0);
  CacheRig rig(Options(4));
  ExpectOneLogLine("Read-only", [&] { rig.Save(Chain("b", 20)); });
  EXPECT_EQ(rig.Errors("read_only"), 20);
  EXPECT_EQ(rig.Load(keys_), 4);
}

TEST_F(DiskFaultTest, AFolderThatCannotBeMadeLeavesTheOthersWorking) {
  WriteFile(root_ / "file", "mine");
  CacheOptions options = Options(0);
  options.nvme_dirs = {root_ / "file" / "kv", root_ / "good"};
  ExpectOneLogLine("Not a directory", [&] {
    CacheRig rig(options);
    rig.Save(Chain("b", 20));
    rig.Save(Chain("c", 20));
    EXPECT_EQ(rig.Load(Chain("c", 20)), 20);
    EXPECT_GE(rig.Errors("io"), 1);
  });
}

TEST_F(DiskFaultTest, ATierTooSmallForABlockSaysThatItIsOff) {
  CacheOptions options = Options(0);
  options.host_bytes = 100;
  ExpectOneLogLine("host cache is off: 100 B", [&] { CacheRig(options).Save(keys_); });
  options = Options(4);
  options.nvme_bytes = 100;
  ExpectOneLogLine("NVMe cache is off: 100 B", [&] { CacheRig(options).Save(keys_); });
}

// Opening a pipe blocks until it has a writer, as opening a file does on a hung mount.
class HungFile {
 public:
  explicit HungFile(fs::path path) : path_(std::move(path)) {
    fs::remove(path_);
    EXPECT_EQ(mkfifo(path_.c_str(), S_IRUSR | S_IWUSR), 0);
  }
  ~HungFile() { close(open(path_.c_str(), O_RDWR | O_NONBLOCK)); }

 private:
  fs::path path_;
};

TEST_F(DiskFaultTest, AHungDiskStallsNeitherTheHostTierNorShutdown) {
  CacheRig(Options(0)).Save(keys_);
  CacheOptions options = Options(6);
  options.deadline = absl::Seconds(1);
  CacheRig rig(options);
  rig.Flush();
  const HungFile hung(rig.PathOf(keys_[0]));
  ExpectOneLogLine("did not answer within 1s", [&] {
    EXPECT_EQ(rig.Load({keys_[0]}), 0);
    while (!rig.Lookup(keys_).empty()) std::this_thread::yield();
    rig.Save(Chain("b", 20));
    rig.Save(keys_);
  });
  EXPECT_GE(rig.Errors("timeout"), 1);
  EXPECT_EQ(rig.Lookup(keys_), std::vector(4, Tier::kHost));
  EXPECT_EQ(rig.Load(keys_), 4);
  rig.Shutdown();
}

TEST_F(DiskFaultTest, ShutdownAnswersALoadThatHangs) {
  CacheRig rig(Options(0));
  rig.Save(keys_);
  const HungFile hung(rig.PathOf(keys_[0]));
  std::future<std::optional<Tier>> load = rig.StartLoad(keys_[0]);
  EXPECT_EQ(rig.Load({keys_[1]}), 1);
  rig.Shutdown();
  EXPECT_EQ(load.get(), std::nullopt);
}

}  // namespace
}  // namespace rekindle
