// Tests the shared volume's age limits, and its recovery from faults, on real file systems.
#include "agent/cache/shared/shared_volume_gc.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <thread>

#include "agent/cache/shared/age_limits.h"
#include "agent/cache/shared/mounted_volume.h"
#include "tests/agent/cache/shared/shared_tier_fixture.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr absl::Duration kNoLimit = absl::InfiniteDuration();

class SharedVolumeGcTest : public SharedTierTest {
 protected:
  CacheOptions Pool(const std::string& name, const std::string& model, absl::Duration age) const {
    CacheOptions options = Options();
    options.pool = name;
    options.model_digest = model;
    options.max_age = age;
    return options;
  }

  // Moves both times of every block file, as the passing of `time` would.
  void Age(absl::Duration time) const {
    for (const fs::path& file : FilesUnder(root_, ".kv")) {
      const std::optional<FileUse> use = CachedUse(file);
      if (!use) continue;
      const std::array times = {absl::ToTimespec(use->wanted_until - time),
                                absl::ToTimespec(use->used - time)};
      utimensat(AT_FDCWD, file.c_str(), times.data(), 0);
    }
  }

  // Lets an agent hold the lease until it has walked the volume, and collected what it found.
  void Collect(const CacheOptions& options, int rounds = 1, WriterState writer = {}) const {
    const absl::Duration lease_time = absl::Hours(1);
    MountedVolume files(root_, {options.model_digest, options.kv_format, kBlockBytes},
                        {options.max_age, options.pool, lease_time}, absl::Now);
    SharedVolumeGc gc(files, {options.shared_bytes, kFileBytes, lease_time});
    for (int round = 1; round <= rounds; ++round) {
      writer.leaving = round == rounds;
      EXPECT_TRUE(gc.Round(writer).ok());
    }
  }

  void UseAndLeave(const CacheOptions& options, const std::vector<BlockKey>& keys) const {
    CacheRig rig(options);
    Use(rig, keys);
    rig.cache().FinishSaving(absl::Minutes(1));
  }
};

TEST_F(SharedVolumeGcTest, EachPoolKeepsItsOwnAgeLimitWhicheverHoldsTheLease) {
  for (const char* lenient_model : {"digest", "other"}) {
    for (const bool strict_holds : {false, true}) {
      SCOPED_TRACE(fmt::format("{} {}", lenient_model, strict_holds));
      fs::remove_all(root_);
      const CacheOptions strict = Pool("strict", "digest", absl::Hours(1));
      const CacheOptions lenient = Pool("lenient", lenient_model, absl::Hours(24));
      const CacheOptions& holder = strict_holds ? strict : lenient;
      UseAndLeave(lenient, Chain("lenient", 3));
      UseAndLeave(strict, Chain("strict", 3));

      Age(absl::Minutes(50));
      Collect(holder);
      EXPECT_EQ(Files(), 6);
      Age(absl::Minutes(20));
      Collect(holder);
      EXPECT_EQ(Held(Chain("strict", 3)), 0);
      EXPECT_EQ(Held(Chain("lenient", 3), lenient_model), 3);
      Age(absl::Hours(23));
      Collect(holder);
      EXPECT_EQ(Files(), 0);
    }
  }
}

TEST_F(SharedVolumeGcTest, ABlockThatTwoPoolsUsedStaysWhileEitherWantsIt) {
  const CacheOptions strict = Pool("strict", "digest", absl::Hours(1));
  UseAndLeave(Pool("unlimited", "digest", kNoLimit), First(keys_, 5));
  UseAndLeave(strict, keys_);
  Age(absl::Hours(1000));
  Collect(strict);
  EXPECT_EQ(Held(keys_), 5);
}

TEST_F(SharedVolumeGcTest, APoolsNewLimitAppliesToItsOldFiles) {
  UseAndLeave(Pool("chat", "digest", absl::Hours(1)), keys_);
  Age(absl::Hours(2));
  Collect(Pool("chat", "digest", kNoLimit));
  EXPECT_EQ(Files(), 12);

  const CacheRig lowered(Pool("chat", "digest", absl::Hours(1)));
  WaitUntil([&] { return Files() == 0 && FilesUnder(root_, ".max-age").size() == 1; });
}

TEST_F(SharedVolumeGcTest, FilesOfAModelWithoutANoteGetTheLongestLimit) {
  for (const auto& [pool, hours] : {std::pair("strict", 1), {"lenient", 24}}) {
    Collect(Pool(pool, pool, absl::Hours(hours)));
  }
  for (const char* name : {"a.b.0.max-age", "a.b.-1.max-age", "a.b.x.max-age", "a.max-age"}) {
    WriteFile(UpkeepFolder(root_) / name, "");
  }
  WriteFile(PathOf(keys_[0]), "written by a program that leaves no note");
  Age(absl::Hours(23));
  Collect(Pool("strict", "strict", absl::Hours(1)));
  EXPECT_EQ(Files(), 1);
  Age(absl::Hours(2));
  Collect(Pool("strict", "strict", absl::Hours(1)));
  EXPECT_EQ(Files(), 0);
}

TEST_F(SharedVolumeGcTest, FilesWithTimesInTheFutureMakeRoomFromTheirChainsEnd) {
  Fill(keys_);
  const fs::path partial = PathOf(keys_[0]).replace_extension(".abcdef.partial");
  WriteFile(partial, "");
  fs::last_write_time(partial, fs::file_time_type::clock::now() + std::chrono::hours(9000));
  const auto next_year = std::chrono::floor<std::chrono::seconds>(fs::last_write_time(partial));
  for (int i = 0; i < 12; ++i) {
    fs::last_write_time(PathOf(keys_[i]), next_year + std::chrono::microseconds(500 - i));
  }
  // A time in the future is corrected according to the second in which the file was last changed.
  // So the chain keeps its order only if all of its files were changed within one second.
  struct stat first {};
  struct stat last {};
  stat(PathOf(keys_.front()).c_str(), &first);
  stat(PathOf(keys_.back()).c_str(), &last);

  CacheRig rig(Options(16));
  Use(rig, Chain("b", 12));
  WaitUntil([&] { return Files() <= 16 && !fs::exists(partial); });
  EXPECT_EQ(Held(Chain("b", 12)), 12);
  if (first.st_ctim.tv_sec == last.st_ctim.tv_sec) {
    EXPECT_EQ(Held(keys_), Files() - 12);
  }
}

TEST_F(SharedVolumeGcTest, FilesWithTimesInTheFutureExpire) {
  Fill(keys_);
  Age(-absl::Hours(9000));
  const CacheRig rig(Pool("", "digest", absl::Seconds(1)));
  WaitUntil([&] { return Files() == 0; });
}

TEST_F(SharedVolumeGcTest, OnAVolumeOutOfInodesNewChainsReplaceOldOnes) {
  if (!Mount("nr_inodes=380")) GTEST_SKIP() << "this system does not let a test mount anything";
  CacheOptions options = Options();
  options.lease_time = absl::Seconds(2);
  CacheRig rig(options);
  // Each chain stays the newest until it is whole, so a slow holder only delays it.
  for (int chain = 0; chain < 30; ++chain) {
    const std::vector<BlockKey> keys = Chain(std::to_string(chain), 10);
    rig.Store(keys);
    WaitUntil([&] {
      rig.cache().Touch({keys});
      return std::ranges::all_of(keys,
                                 [&](const BlockKey& key) { return fs::exists(PathOf(key)); });
    });
  }
  EXPECT_EQ(Held(Chain("0", 10)), 0);
  EXPECT_GE(Files(), 40);
}

// A user's quota on a file system does not show in its free space.
TEST_F(SharedVolumeGcTest, RefusedWritesMakeSomeRoomOnAVolumeThatSeemsEmpty) {
  Fill(Chain("a", 100));
  fs::remove_all(UpkeepFolder(root_));  // The next holder then inherits no count of the volume.
  Collect(Options(100), 50, {.out_of_room = true});
  // However many rounds hear of refusals, only two reserves are freed. A reserve is two allowances,
  // and an allowance is four files.
  EXPECT_EQ(Held(Chain("a", 100)), 100 - 16);
}

TEST_F(SharedVolumeGcTest, WritesGoOnAfterTheFolderIsRemovedOrAnOldCopyIsPutBack) {
  CacheRig first(Options(100));
  CacheRig second(Options(100));
  int chain = 0;
  // A chain is cut if the folder is removed during its write. It is written at its next use.
  const auto both_write = [&] {
    for (CacheRig* rig : {&first, &second}) {
      const std::vector<BlockKey> keys = Chain(std::to_string(++chain), 12);
      rig->Store(keys);
      WaitUntil([&] {
        rig->cache().Touch({keys});
        return std::ranges::all_of(keys,
                                   [&](const BlockKey& key) { return fs::exists(PathOf(key)); });
      });
    }
  };
  both_write();
  WaitUntil([&] { return HoldsLease(first) || HoldsLease(second); });
  const fs::path copy = folder_.path() / "copy";
  fs::rename(root_, copy);
  both_write();
  fs::rename(UpkeepFolder(copy) / "lease", UpkeepFolder(root_) / "lease");
  for (const char* suffix : {".kv", ".tally"}) {
    for (const fs::path& file : FilesUnder(copy, suffix)) {
      const fs::path place = root_ / fs::relative(file, copy);
      fs::create_directories(place.parent_path());
      fs::rename(file, place);
    }
  }
  for (int round = 0; round < 3; ++round) both_write();
  WaitUntil([&] { return Files() <= 100 && FilesUnder(root_, ".max-age").size() == 1; });
}

TEST_F(SharedVolumeGcTest, WritesGoOnAsSoonAsAReadOnlyVolumeIsWritableAgain) {
  if (!Mount(100)) GTEST_SKIP() << "this system does not let a test mount anything";
  ASSERT_EQ(mount(nullptr, root_.c_str(), nullptr, MS_REMOUNT | MS_RDONLY, nullptr), 0);
  CacheRig rig(Options());
  rig.Save(keys_);
  WaitUntil([&] { return rig.Errors("read_only", Tier::kShared) >= 2; });
  ASSERT_EQ(mount(nullptr, root_.c_str(), nullptr, MS_REMOUNT, nullptr), 0);
  WaitUntil([&] { return HoldsLease(rig); });
  WaitUntil([&] {
    rig.cache().Touch({keys_});
    return Files() == 12;
  });
}

struct Refusal {
  std::vector<uint32_t> calls;
  uint32_t error = 0;
};

#ifdef SYS_rename
const Refusal kNoRename = {{SYS_rename, SYS_renameat, SYS_renameat2}, ENOSYS};
const Refusal kNoRemoval = {{SYS_unlink}, EPERM};
#else
const Refusal kNoRename = {{SYS_renameat, SYS_renameat2}, ENOSYS};
const Refusal kNoRemoval = {{SYS_unlinkat}, EPERM};
#endif
const Refusal kNoTimes = {{SYS_utimensat}, EPERM};

// Runs `work` on a thread where these system calls fail, as they do on some file systems. The
// threads that it starts inherit that.
void Refusing(const std::vector<Refusal>& refusals, absl::FunctionRef<void()> work) {
  std::vector<sock_filter> program = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const Refusal& refusal : refusals) {
    for (const uint32_t call : refusal.calls) {
      program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
      program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | refusal.error));
    }
  }
  program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog filter = {static_cast<uint16_t>(program.size()), program.data()};
  std::thread([&] {
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    work();
  }).join();
}

TEST_F(SharedVolumeGcTest, AVolumeThatLacksAnOperationIsNamedAndLeftAlone) {
  struct Case {
    std::vector<Refusal> refusals;
    std::string message;
    int files_left = 0;
  };
  // The first case is how Mountpoint for Amazon S3 behaves by default.
  for (const Case& one : {Case{{kNoRename, kNoRemoval, kNoTimes}, "cannot rename files"},
                          Case{{kNoRemoval}, "cannot remove files", 1}}) {
    fs::remove_all(root_);
    for (int start = 0; start < 2; ++start) {
      Refusing(one.refusals, [&] {
        ExpectOneLogLine(one.message, [&] {
          CacheRig rig(Options());
          rig.Save(keys_);
          WaitUntil([&] { return rig.Errors("unsupported", Tier::kShared) >= 2; });
          EXPECT_EQ(rig.Load(keys_), 12);
          const SaveReport saved = rig.cache().FinishSaving(absl::Minutes(1)).value();
          EXPECT_EQ(saved.unsaved(), 12);
          EXPECT_THAT(saved.obstacle, HasSubstr(one.message));
        });
      });
    }
    const auto is_file = [](const fs::directory_entry& entry) { return entry.is_regular_file(); };
    EXPECT_EQ(std::ranges::count_if(fs::recursive_directory_iterator(root_), is_file),
              one.files_left);
  }
}

TEST_F(SharedVolumeGcTest, AVolumeThatCannotSetTimesIsUsedWithAWarning) {
  Refusing({kNoTimes}, [&] {
    ExpectOneLogLine("cannot set files' times", [&] {
      CacheRig rig(Options());
      rig.Store(keys_);
      EXPECT_EQ(rig.cache().FinishSaving(absl::Minutes(1))->written, 12);
    });
  });
}

}  // namespace
}  // namespace rekindle
