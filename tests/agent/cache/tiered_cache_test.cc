#include "agent/cache/tiered_cache.h"

#include <gmock/gmock.h>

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

class TieredCacheTest : public testing::Test {
 protected:
  CacheOptions Options(int host_blocks, int nvme_blocks) const {
    return OptionsFor(root_, host_blocks, nvme_blocks);
  }
  int FileCount() const { return static_cast<int>(FilesUnder(folder_.path(), ".kv").size()); }

  const TempFolder folder_;
  const fs::path root_ = folder_.path() / "new folder" / "kv";
};

TEST_F(TieredCacheTest, ServesFromHostAndAfterARestartFromNvme) {
  const std::vector<BlockKey> keys = Chain("a", 5);
  {
    CacheRig rig(Options(8, 8));
    rig.Save(keys);
    EXPECT_EQ(rig.Store(keys), 0);
    EXPECT_EQ(rig.Lookup(Chain("a", 7)), std::vector(5, Tier::kHost));
    EXPECT_EQ(rig.StartLoad(keys[0]).get(), Tier::kHost);
    EXPECT_EQ(CacheUsedBytes(rig.metrics(), Tier::kHost).Value(), 5 * kBlockBytes);
    EXPECT_EQ(CacheUsedBytes(rig.metrics(), Tier::kNvme).Value(), 5 * kFileBytes);
    EXPECT_EQ(TransferBytes(rig.metrics(), Tier::kHost, Tier::kNvme).Value(), 5 * kBlockBytes);
  }
  CacheRig rig(Options(8, 8));
  EXPECT_EQ(rig.Lookup(keys), std::vector(5, Tier::kNvme));
  EXPECT_EQ(rig.StartLoad(keys[0]).get(), Tier::kNvme);
  EXPECT_EQ(rig.Observed(Tier::kNvme), std::set(keys.begin(), keys.end()));
  EXPECT_EQ(rig.Observed(Tier::kHost), std::set{keys[0]});
}

TEST_F(TieredCacheTest, HundredsOfCallsPassThroughAFewSlots) {
  for (const int host_blocks : {0, 1, 3}) {
    const std::vector<BlockKey> keys = Chain(std::to_string(host_blocks), 200);
    CacheRig rig(Options(host_blocks, 600));
    rig.Save(keys);
    EXPECT_EQ(rig.Load(keys), 200);
    EXPECT_EQ(std::ssize(rig.Observed(Tier::kHost)), host_blocks);
  }
}

TEST_F(TieredCacheTest, BurstsOf800LoadsAndStoresAtOnceAllSucceed) {
  CacheOptions options = Options(0, 4000);
  options.nvme_dirs = {root_ / "a", root_ / "b"};
  CacheRig rig(options);
  rig.Save(Chain("a", 800));
  std::thread writer([&] { rig.Save(Chain("b", 800)); });
  EXPECT_EQ(rig.Load(Chain("a", 800)), 800);
  writer.join();
  EXPECT_EQ(FileCount(), 1600);
}

TEST_F(TieredCacheTest, EachEngineGetsStagingSlots) {
  CacheOptions options = Options(0, 10);
  options.block_bytes = 64 << 20;
  options.nvme_bytes = 100 * options.block_bytes;
  options.engines = 8;
  EXPECT_EQ(LimitsOf(options).slots, 8 * 16);
}

TEST_F(TieredCacheTest, FilesThatGrewTooOldBeforeAStartAreNoHitsAndGoWhoeverTheyBelongTo) {
  CacheOptions other_model = Options(0, 100);
  other_model.model_digest = "other";
  CacheRig(other_model).Save(Chain("a", 2));
  CacheRig(Options(0, 100)).Save(Chain("a", 2));
  for (const fs::path& file : FilesUnder(root_, ".kv")) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(2));
  }
  CacheRig(Options(0, 100)).Save(Chain("b", 3));

  CacheOptions options = Options(4, 100);
  options.max_age = absl::Hours(1);
  CacheRig rig(options);
  EXPECT_EQ(rig.Load(Chain("a", 2)), 0);
  EXPECT_EQ(rig.Load(Chain("b", 3)), 3);
  rig.Flush();
  EXPECT_EQ(FileCount(), 3);
  EXPECT_EQ(rig.Errors("corrupt"), 0);
}

TEST_F(TieredCacheTest, WorksWithoutNvmeAndWithoutEitherTier) {
  CacheRig host(Options(4, 0));
  host.Save(Chain("a", 3));
  host.Save(Chain("b", 2));
  EXPECT_EQ(host.Lookup(Chain("a", 3)), std::vector(2, Tier::kHost));
  EXPECT_EQ(host.Load(Chain("a", 3)), 2);

  EXPECT_EQ(TieredCache::MemoryBytes(Options(0, 0)), 0);
  CacheRig none(Options(0, 0));
  EXPECT_EQ(none.Store(Chain("a", 3)), 0);
  EXPECT_EQ(none.Load(Chain("a", 3)), 0);
  EXPECT_TRUE(fs::is_empty(folder_.path()));
}

TEST_F(TieredCacheTest, KeepsBlocksOfAnySize) {
  for (const int64_t block_bytes : {1, 4095, 4096, 8192, 1'474'560}) {
    CacheOptions options = Options(0, 1000);
    options.block_bytes = block_bytes;
    CacheRig(options).Save(Chain("a", 2));
    EXPECT_EQ(CacheRig(options).Load(Chain("a", 2)), 2) << block_bytes;
  }
}

TEST_F(TieredCacheTest, AnotherModelFormatOrTenantGetsNoHits) {
  const std::vector<BlockKey> keys = Chain("ab", 2, "c");
  CacheRig first(Options(4, 100));
  first.Save(keys);
  EXPECT_EQ(first.Load(Chain("a", 2, "bc")), 0);

  std::vector<CacheOptions> others(3, Options(4, 100));
  others[0].model_digest += "2";
  others[1].kv_format += "2";
  others[2].block_bytes += 1;
  for (const CacheOptions& options : others) {
    CacheRig rig(options);
    EXPECT_EQ(rig.Load(keys), 0);
    WriteFile(rig.PathOf(keys[0]), Must(ReadFile(first.PathOf(keys[0]))));
    EXPECT_EQ(CacheRig(options).Load(keys), 0) << "a file that was moved in was served";
  }
}

TEST_F(TieredCacheTest, ASmallerQuotaAfterARestartTakesTheEndsOfTheOldestChains) {
  {
    CacheRig rig(Options(0, 100));
    rig.Save(Chain("a", 6));
    rig.Save(Chain("b", 6));
    rig.Lookup(Chain("a", 6));
    rig.Flush();
  }
  CacheRig rig(Options(0, 8));
  rig.Flush();
  EXPECT_EQ(FileCount(), 8);
  EXPECT_EQ(rig.Lookup(Chain("a", 6)).size(), 6);
  EXPECT_EQ(rig.Lookup(Chain("b", 6)).size(), 2);
}

TEST_F(TieredCacheTest, OtherModelsCountAndGoFirstButStrangersFilesStay) {
  CacheOptions old_model = Options(0, 10);
  old_model.model_digest = "old";
  CacheRig(Options(0, 10)).Save(Chain("oldest", 2));
  CacheRig old_rig(old_model);
  old_rig.Save(Chain("a", 6));
  old_rig.Shutdown();

  const fs::path block = old_rig.PathOf(Chain("a", 1)[0]);
  const fs::path shard = block.parent_path();
  const fs::path elsewhere = root_ / "photos" / shard.filename() / block.filename();
  const std::vector<fs::path> strangers = {root_ / "notes.txt", shard / "notes.partial",
                                           block.native() + ".bak", elsewhere};
  for (const fs::path& path : strangers) WriteFile(path, "mine");
  fs::create_directory_symlink("photos", root_ / ("kv1-" + std::string(32, '0')));

  CacheRig rig(Options(0, 10));
  rig.Save(Chain("b", 4));
  EXPECT_EQ(CacheUsedBytes(rig.metrics(), Tier::kNvme).Value(), 10 * kFileBytes);
  EXPECT_EQ(FilesUnder(shard.parent_path(), ".kv").size(), 4);
  EXPECT_EQ(rig.Load(Chain("oldest", 2)), 2);
  rig.Save(Chain("c", 30));
  EXPECT_EQ(FilesUnder(shard.parent_path(), ".kv").size(), 0);
  for (const fs::path& path : strangers) EXPECT_EQ(Must(ReadFile(path)), "mine");
}

TEST_F(TieredCacheTest, StripesOverFoldersInWhateverOrderTheyAreNamed) {
  CacheOptions options = Options(0, 200);
  options.nvme_dirs = {root_ / "a", root_ / "b", root_ / "." / "a" / ""};
  CacheRig(options).Save(Chain("a", 100));
  EXPECT_NEAR(FilesUnder(root_ / "a", ".kv").size(), 50, 15);
  EXPECT_EQ(FileCount(), 100);

  options.nvme_dirs = {root_ / "b", root_ / "a"};
  EXPECT_EQ(CacheRig(options).Load(Chain("a", 100)), 100);
}

TEST_F(TieredCacheTest, OnlyTheOwnerCanRead) {
  CacheRig(Options(0, 4)).Save(Chain("a", 1));
  ASSERT_EQ(FileCount(), 1);
  for (const auto& entry : fs::recursive_directory_iterator(folder_.path())) {
    EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << entry;
  }
}

TEST_F(TieredCacheTest, TwoCachesOnOneFolderNeverCorruptIt) {
  const auto churn = [this] {
    for (int restart = 0; restart < 4; ++restart) {
      CacheRig rig(Options(2, 30));
      for (int round = 0; round < 4; ++round) {
        rig.Store(Chain(std::to_string(round % 3), 20));
        rig.Load(Chain(std::to_string(round % 2), 20));
      }
      EXPECT_EQ(rig.Errors("corrupt"), 0);
    }
  };
  std::thread other(churn);
  churn();
  other.join();

  CacheRig rig(Options(2, 30));
  rig.Flush();
  const std::set<BlockKey> held = rig.Observed(Tier::kNvme);
  EXPECT_THAT(FileCount(), testing::AllOf(testing::Gt(0), testing::Le(30)));
  EXPECT_EQ(rig.Load({held.begin(), held.end()}), FileCount());
}

TEST_F(TieredCacheTest, EverySeriesStartsAtZero) {
  CacheRig rig(Options(2, 4));
  const std::string text = rig.metrics().Render();
  for (const char* line : {R"(reason="corrupt",tier="nvme"} 0)", R"(reason="full",tier="host"} 0)",
                           R"(from="nvme",model="model",pool="pool",to="host"} 0)",
                           R"(from="host",model="model",pool="pool",to="nvme"} 0)",
                           R"(tier="host"} 20000)", R"(tier="nvme"} 65536)"}) {
    EXPECT_THAT(text, testing::HasSubstr(line));
  }
}

// The example file was made from the manual's description of the format, not by this code. Never
// change it.
TEST(BlockFileTest, FormatVersion1StillOpens) {
  const BlockNamespace space = {std::string(64, 'd'), "fixture-f16", 5000};
  const BlockKey key = BlockKey::FromHex("000102030405060708090a0b0c0d0e0f").value();
  const FileStore store("tests/agent/cache/format_v1", space);
  std::vector<std::byte> block(space.block_bytes);
  ASSERT_TRUE(IsOk(store.Read(key, block)));
  for (size_t i = 0; i < block.size(); ++i) ASSERT_EQ(block[i], static_cast<std::byte>(i % 251));

  const DiskPage page =
      EncodeHeader({space, key, Checksum(block), absl::FromUnixSeconds(1700000000)});
  const std::string_view header(reinterpret_cast<const char*>(&page), sizeof(page));
  EXPECT_TRUE(Must(ReadFile(store.PathOf({.key = key}))).starts_with(header));
}

}  // namespace
}  // namespace rekindle
