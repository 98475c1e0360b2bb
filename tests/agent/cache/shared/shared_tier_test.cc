// Runs several caches that share one real folder. CacheRig checks the bytes of every hit.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "absl/time/clock.h"
#include "agent/cache/cache_metrics.h"
#include "agent/cache/files/cache_folder.h"
#include "agent/cache/files/folder_maintenance.h"
#include "agent/cache/shared/mounted_volume.h"
#include "agent/cache/shared/shared_quota.h"
#include "agent/cache/shared/shared_store.h"
#include "core/base/file.h"
#include "tests/agent/cache/shared/shared_tier_fixture.h"
#include "tests/agent/cache/test_blocks.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(SharedTierTest, AnotherAgentFindsEveryLengthOfPrefixAndKeepsWhatItReads) {
  CacheRig writer(Options());
  CacheRig reader(Options(1000, 200, 100));
  for (int blocks = 0; blocks <= 12; ++blocks) {
    Use(writer, First(keys_, blocks));
    EXPECT_EQ(reader.Lookup(keys_), std::vector(blocks, Tier::kShared));
  }
  EXPECT_TRUE(reader.Lookup(Chain("b", 12)).empty());
  EXPECT_TRUE(reader.Lookup(Chain("a", 12, "salt")).empty());

  EXPECT_EQ(reader.StartLoad(keys_[0], kOnVolume).get(), Tier::kShared);
  EXPECT_THAT(reader.Lookup(First(keys_, 2)), ElementsAre(Tier::kHost, Tier::kShared));
  EXPECT_EQ(reader.Load(keys_, kOnVolume), 12);
  reader.Flush();
  EXPECT_EQ(reader.Observed(Tier::kNvme).size(), 12);
  EXPECT_TRUE(writer.Observed(Tier::kShared).empty());
  EXPECT_TRUE(reader.ObservedLinks()[Tier::kShared].usable);
  EXPECT_NE(reader.cache().links()[Tier::kShared].bytes_per_s, Link().bytes_per_s);
  EXPECT_FALSE(CacheRig(OptionsFor(root_, 1, 0)).cache().links()[Tier::kShared].usable);
}

TEST_F(SharedTierTest, WhatAnotherAgentWroteIsNotWrittenAgain) {
  Fill(First(keys_, 9));
  CacheRig rig(Options());
  Use(rig, keys_);
  const SaveReport saved = rig.cache().FinishSaving(absl::Minutes(1)).value();
  EXPECT_EQ(WrittenBlocks(rig), 3);
  EXPECT_GE(saved.there_already, 9);  // A write may end just after the stop has begun.
  EXPECT_EQ(saved.there_already + saved.written, 12);
}

TEST_F(SharedTierTest, AChainEndsAtTheFirstBlockThatTheNodeLacks) {
  CacheRig rig(Options());
  std::vector<BlockKey> stored = keys_;
  stored.erase(stored.begin() + 5);
  rig.Store(stored);
  rig.cache().Touch({keys_});
  Use(rig, Chain("b", 1));
  WaitUntil([&] { return WrittenBlocks(rig) >= 6; });
  EXPECT_EQ(Held(keys_), 5);
}

TEST_F(SharedTierTest, DamagedFilesAreCountedMissesAndAreWrittenAgain) {
  Fill(keys_);
  CacheRig rig(Options());
  std::string bytes = Must(ReadFile(PathOf(keys_[2])));
  WriteFile(PathOf(keys_[3]), bytes);
  bytes[5000] ^= 1;
  WriteFile(PathOf(keys_[2]), bytes);
  fs::resize_file(PathOf(keys_[4]), kFileBytes - 1);
  ExpectOneLogLine(root_, [&] { EXPECT_EQ(rig.Load(keys_, kOnVolume), 9); });
  EXPECT_EQ(rig.Errors("corrupt", Tier::kShared), 3);
  ExpectOneLogLine("No such file", [&] { EXPECT_EQ(rig.Load(keys_, kOnVolume), 9); });
  EXPECT_EQ(rig.Errors("missing", Tier::kShared), 3);

  Use(rig, keys_);
  EXPECT_EQ(CacheRig(Options()).Load(keys_, kOnVolume), 12);
}

TEST_F(SharedTierTest, TheLeastRecentlyUsedChainOfAnyModelGoesFromItsEnd) {
  CacheOptions other_model = Options(30);
  other_model.model_digest = "other";
  CacheRig ours(Options(30));
  CacheRig theirs(other_model);
  Use(ours, keys_);
  Use(theirs, Chain("b", 12));
  EXPECT_TRUE(theirs.Lookup(keys_).empty());
  Use(ours, keys_);
  Use(ours, Chain("c", 12));
  WaitUntil([&] { return Files() <= 30; });
  EXPECT_EQ(Held(keys_), 12);
  EXPECT_EQ(Held(Chain("b", 12), "other"), 6);
  EXPECT_EQ(Held(Chain("c", 12)), 12);
}

TEST_F(SharedTierTest, ManyWritersKeepTheQuotaAndOneReportsIt) {
  constexpr int kWriters = 5;
  constexpr int kQuota = 40;
  std::deque<CacheRig> rigs;
  for (int i = 0; i < kWriters; ++i) rigs.emplace_back(Options(kQuota));
  for (int chain = 0; chain < 6 * kWriters; ++chain) {
    const std::vector<BlockKey> keys = Chain(std::to_string(chain), 10);
    rigs[chain % kWriters].Store(keys);
    rigs[chain % kWriters].cache().Touch({keys});
  }
  const auto sum = [&](absl::FunctionRef<double(CacheRig&)> figure) {
    double total = 0;
    for (CacheRig& rig : rigs) total += figure(rig);
    return total;
  };
  WaitUntil([&] {
    // A listing is not atomic, so only the files in two successive listings surely existed
    // together.
    const std::vector<fs::path> files = FilesUnder(root_, ".kv");
    EXPECT_LE(std::ranges::count_if(files, [](const fs::path& file) { return fs::exists(file); }),
              kQuota + 4 * kWriters);
    return sum(WrittenBlocks) == 60 * kWriters;
  });
  WaitUntil([&] {
    const double used_bytes =
        sum([](CacheRig& rig) { return CacheUsedBytes(rig.metrics(), Tier::kShared).Value(); });
    return Files() <= kQuota && used_bytes == 1.0 * Files() * kFileBytes && sum(HoldsLease) == 1;
  });
  EXPECT_GE(Files(), kQuota / 2);
}

TEST_F(SharedTierTest, WritersStopAtTheirAllowanceUntilADeadHoldersLeaseRunsOut) {
  const fs::path partial = PathOf(keys_[0]).replace_extension(".abcdef.partial");
  WriteFile(partial, "half a block");
  fs::last_write_time(partial, fs::file_time_type::clock::now() - std::chrono::minutes(1));
  WriteFile(UpkeepFolder(root_) / "lease", GcLease{"dead", 7, {}}.Encode());
  // The holder's clock is a day ahead, so the lease's file seems to have been renewed tomorrow.
  fs::last_write_time(UpkeepFolder(root_) / "lease",
                      fs::file_time_type::clock::now() + std::chrono::hours(24));
  CacheRig rig(Options(8));
  rig.Store(keys_);
  rig.cache().Touch({keys_});
  WaitUntil([&] {
    const int64_t files = Files();
    const std::string lease = Must(ReadFile(UpkeepFolder(root_) / "lease"));
    EXPECT_TRUE(files <= 4 || !lease.starts_with("holder dead"));
    return files == 8 && !fs::exists(partial);
  });
  EXPECT_EQ(Held(keys_), 8);
}

TEST_F(SharedTierTest, AnAgentThatLeavesHandsOverTheLease) {
  CacheOptions options = Options();
  options.lease_time = absl::Hours(1);
  CacheRig first(options);
  WaitUntil([&] { return HoldsLease(first); });
  first.cache().FinishSaving(absl::Minutes(1));
  EXPECT_FALSE(HoldsLease(first));
  CacheRig second(options);
  WaitUntil([&] { return HoldsLease(second); });
}

TEST_F(SharedTierTest, FilesCarryTheVolumesTimeWhichNeverGoesBack) {
  MountedVolume files(root_, {"digest", "cpu-f16", kBlockBytes}, {}, absl::Now);
  const SharedStore store(files);
  const absl::Time volume = absl::FromUnixSeconds(1'700'000'000);
  const absl::Time ours = volume + absl::Hours(5);
  files.SetClock(volume, ours);
  const std::string content = ContentOf(keys_[0], kBlockBytes);
  EXPECT_TRUE(Must(store.Write(keys_[0], std::as_bytes(std::span(content)), ours)));
  EXPECT_TRUE(Must(store.MarkUsed(keys_[0], ours - absl::Hours(1))));
  EXPECT_EQ(DescribeFile(PathOf(keys_[0]), keys_[0])->used, volume);
  EXPECT_EQ(Must(store.HeldRun(keys_, ours - absl::Seconds(1))), 1);
  EXPECT_EQ(Must(store.HeldRun(keys_, ours)), 0);
}

TEST_F(SharedTierTest, BlocksPastTheMaximumAgeGiveNoHitAndGo) {
  Fill(keys_);
  for (const BlockKey& key : std::span(keys_).subspan(7)) {
    fs::last_write_time(PathOf(key), fs::file_time_type::clock::now() - std::chrono::hours(2));
  }
  CacheOptions options = Options();
  options.max_age = absl::Hours(1);
  CacheRig rig(options);
  EXPECT_EQ(rig.Lookup(keys_).size(), 7);
  WaitUntil([&] { return Files() == 7; });
}

TEST_F(SharedTierTest, TheLeaseGivesTheAgeOfFilesThatGoForWantOfRoom) {
  Fill(keys_);
  const auto turnover_at = [&](int files, const CacheOptions& options) {
    fs::last_write_time(PathOf(keys_[files]),
                        fs::file_time_type::clock::now() - std::chrono::hours(2));
    CacheRig rig(options);
    WaitUntil([&] { return Files() == files; });
    rig.cache().FinishSaving(absl::Minutes(1));
    return GcLease::Decode(Must(ReadFile(UpkeepFolder(root_) / "lease"))).value().turnover;
  };
  EXPECT_NEAR(absl::ToDoubleHours(turnover_at(11, Options(11))), 2, 0.1);
  CacheOptions roomy = Options();
  roomy.max_age = absl::Hours(1);
  EXPECT_EQ(turnover_at(10, roomy), absl::ZeroDuration());
}

TEST_F(SharedTierTest, AChainThatIsCheapToComputeAgainGoesBeforeAnOlderOne) {
  WriteFile(UpkeepFolder(root_) / "lease", GcLease{"", 0, {}, absl::Hours(8)}.Encode());
  CacheOptions options = Options();
  options.eviction = EvictionMode::kAdaptive;
  CacheRig rig(options);
  WaitUntil([&] { return HoldsLease(rig); });
  const auto touch = [&](const std::vector<BlockKey>& keys, const char* tenant, double cost_s) {
    rig.Store(keys);
    // Counting so many blocks as requested earns the credit for backdating at once.
    rig.cache().Touch(
        {.keys = keys, .prompt_blocks = 10'000, .tenant = tenant, .block_compute_s = cost_s});
  };
  for (int i = 0; i < 20; ++i) {
    touch({}, "dear", 1);
    touch({}, "cheap", 1e-6);
  }
  const std::vector<BlockKey> cheap = Chain("b", 12);
  touch(keys_, "dear", 1);
  touch(cheap, "cheap", 1e-6);
  WaitUntil([&] { return Files() == 24; });
  rig.Shutdown();

  const CacheRig collector(Options(16));
  WaitUntil([&] { return Files() <= 16; });
  EXPECT_EQ(Held(keys_), 12);
  EXPECT_EQ(Held(cheap), 4);
}

TEST_F(SharedTierTest, SavingTakesTheMostRecentChainsFirstEachFromItsStart) {
  {
    CacheRig earlier(OptionsFor(folder_.path() / "nvme", 0, 100));
    for (const char* tenant : {"old", "middle", "new"}) earlier.Save(Chain(tenant, 10));
  }
  // A scan may count a new file twice and remove another for it, so an agent with room collects.
  CacheRig collector(Options());
  WaitUntil([&] { return HoldsLease(collector); });
  CacheRig rig(Options(24, 16, 100));
  rig.Flush();
  rig.Store(keys_);
  rig.Lookup(keys_);
  const SaveReport saved = rig.cache().FinishSaving(absl::Minutes(1)).value();
  EXPECT_EQ(Held(keys_), 12);
  EXPECT_EQ(Held(Chain("new", 10)), 10);
  EXPECT_EQ(Held(Chain("middle", 10)), 2);
  EXPECT_EQ(Held(Chain("old", 10)), 0);
  EXPECT_EQ(saved.written, 24);
  EXPECT_EQ(saved.unsaved(), 18);
  EXPECT_THAT(saved.obstacle, HasSubstr("quota"));
}

TEST_F(SharedTierTest, SavingEndsAtItsDeadline) {
  // Opening a pipe that has no writer blocks, as opening a file on a hung mount does.
  fs::create_directories(PathOf(keys_[0]).parent_path());
  ASSERT_EQ(mkfifo(PathOf(keys_[0]).c_str(), 0600), 0);
  CacheRig rig(Options());
  rig.Store(keys_);
  const SaveReport saved = rig.cache().FinishSaving(absl::Milliseconds(100)).value();
  EXPECT_EQ(saved.unsaved(), 12);
  EXPECT_EQ(saved.obstacle, "time ran out");
  const int writer = open(PathOf(keys_[0]).c_str(), O_RDWR);
  rig.Shutdown();
  close(writer);
}

TEST_F(SharedTierTest, AStopWritesPastItsAllowanceThoughNoHolderClearsIt) {
  WriteFile(UpkeepFolder(root_) / "lease", GcLease{"stuck", 1, {}}.Encode());
  CacheOptions options = Options(100);
  options.lease_time = absl::Hours(1);
  CacheRig rig(options);
  rig.Store(keys_);
  rig.cache().BeginSaving();
  WaitUntil([&] { return WrittenBlocks(rig) == 12; });
  const SaveReport saved = rig.cache().FinishSaving(absl::ZeroDuration()).value();
  EXPECT_EQ(saved.written, 12);
  EXPECT_EQ(saved.unsaved(), 0);
}

TEST_F(SharedTierTest, AStopThatOutlivesTheHolderMakesRoomForWhatItSaved) {
  Fill(Chain("old", 40));
  WriteFile(UpkeepFolder(root_) / "lease", GcLease{"dead", 1, {}}.Encode());
  CacheRig rig(Options(40));
  const std::vector<BlockKey> keys = Chain("new", 30);
  rig.Store(keys);
  EXPECT_EQ(rig.cache().FinishSaving(absl::Minutes(1))->written, 30);
  EXPECT_EQ(Held(keys), 30);
  EXPECT_LE(Files(), 40 + 4);
}

TEST_F(SharedTierTest, AMissingVolumeIsLoggedOnceAndUsedWhenItComes) {
  WriteFile(root_, "not a folder");
  std::optional<CacheRig> rig;
  ExpectOneLogLine(root_, [&] {
    rig.emplace(Options());
    WaitUntil([&] { return !rig->cache().links()[Tier::kShared].usable; });
    EXPECT_TRUE(rig->Lookup(keys_).empty());
    rig->Save(keys_);
    WaitUntil([&] { return rig->Errors("io", Tier::kShared) >= 2; });
    EXPECT_EQ(rig->Load(keys_), 12);
  });
  fs::remove(root_);
  Fill(Chain("b", 3));
  WaitUntil([&] { return rig->Lookup(Chain("b", 3)).size() == 3; });
}

TEST_F(SharedTierTest, AHungVolumeIsLoggedOnceAndHoldsUpNoOtherTier) {
  Fill(keys_);
  // Opening a pipe that has no writer blocks, as opening a file on a hung mount does.
  fs::remove(PathOf(keys_[0]));
  ASSERT_EQ(mkfifo(PathOf(keys_[0]).c_str(), 0600), 0);
  CacheOptions options = Options(1000, 0, 100);
  options.deadline = absl::Milliseconds(700);
  CacheRig rig(options);
  ExpectOneLogLine("did not answer", [&] {
    EXPECT_TRUE(rig.Lookup(keys_).empty());
    EXPECT_FALSE(rig.ObservedLinks()[Tier::kShared].usable);
    EXPECT_EQ(rig.Load(keys_, kOnVolume), 0);
    rig.Save(keys_);
    EXPECT_EQ(rig.Load(keys_), 12);
    const SaveReport saved = rig.cache().FinishSaving(absl::Minutes(10)).value();
    EXPECT_THAT(saved.obstacle, HasSubstr("did not answer"));
  });
  EXPECT_GE(rig.Errors("timeout", Tier::kShared), 1);

  const int writer = open(PathOf(keys_[0]).c_str(), O_RDWR);
  WaitUntil([&] { return rig.cache().links()[Tier::kShared].usable; });
  close(writer);
}

TEST_F(SharedTierTest, OnAVolumeSmallerThanItsQuotaNewChainsReplaceOldOnes) {
  if (!Mount(40)) GTEST_SKIP() << "this system does not let a test mount anything";
  CacheRig rig(Options(100));
  for (int chain = 0; chain < 8; ++chain) Use(rig, Chain(std::to_string(chain), 10));
  EXPECT_EQ(Held(Chain("0", 10)), 0);
  EXPECT_EQ(Held(Chain("6", 10)), 10);
}

TEST_F(SharedTierTest, AVolumeThatOthersFilledIsLoggedOnce) {
  if (!Mount(4)) GTEST_SKIP() << "this system does not let a test mount anything";
  WriteFile(root_ / "other", std::string(4 * kFileBytes, 'x'));
  ExpectOneLogLine("No space left", [&] {
    CacheRig rig(Options());
    rig.Save(keys_);
    WaitUntil([&] { return rig.Errors("full", Tier::kShared) >= 2; });
    EXPECT_EQ(rig.cache().FinishSaving(absl::Minutes(1))->unsaved(), 12);
  });
  EXPECT_TRUE(FilesUnder(root_, ".partial").empty());
}

TEST_F(SharedTierTest, AReadOnlyVolumeStillGivesHits) {
  if (!Mount(100)) GTEST_SKIP() << "this system does not let a test mount anything";
  Fill(First(keys_, 6));
  ASSERT_EQ(mount(nullptr, root_.c_str(), nullptr, MS_REMOUNT | MS_RDONLY, nullptr), 0);
  ExpectOneLogLine("Read-only", [&] {
    CacheRig rig(Options());
    rig.Save(Chain("b", 3));
    WaitUntil([&] { return rig.Errors("read_only", Tier::kShared) >= 2; });
    EXPECT_EQ(rig.Lookup(keys_).size(), 6);
    EXPECT_EQ(rig.Load(First(keys_, 6), kOnVolume), 6);
    EXPECT_FALSE(HoldsLease(rig));
  });
}

TEST_F(SharedTierTest, CollectingByHandTellsAbandonedFilesByTheirAge) {
  Fill(keys_);
  const fs::path young = PathOf(keys_[0]).replace_extension(".aaaaaa.partial");
  const fs::path old = PathOf(keys_[0]).replace_extension(".bbbbbb.partial");
  WriteFile(young, "being written");
  WriteFile(old, "abandoned");
  fs::last_write_time(old, fs::file_time_type::clock::now() - std::chrono::hours(1));
  FolderGcResult result;
  EXPECT_TRUE(CollectGarbage(root_, {std::nullopt, 5 * kFileBytes}, result).ok());
  EXPECT_THAT(FilesUnder(root_, ".partial"), ElementsAre(young));
  EXPECT_EQ(Held(keys_), 5);
}

}  // namespace
}  // namespace rekindle
