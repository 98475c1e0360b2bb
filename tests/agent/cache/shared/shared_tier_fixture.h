#pragma once

#include <gtest/gtest.h>
#include <sys/mount.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "agent/cache/cache_metrics.h"
#include "agent/cache/files/cache_folder.h"
#include "tests/agent/cache/cache_rig.h"
#include "tests/agent/cache/test_blocks.h"
#include "tests/support/files.h"

namespace rekindle {

inline const SourceHint kOnVolume = {Tier::kShared};

inline std::vector<BlockKey> First(const std::vector<BlockKey>& keys, int count) {
  return {keys.begin(), keys.begin() + count};
}

inline double WrittenBlocks(CacheRig& rig) {
  return TransferBytes(rig.metrics(), Tier::kHost, Tier::kShared).Value() / kBlockBytes;
}

inline bool HoldsLease(CacheRig& rig) {
  return CacheCapacityBytes(rig.metrics(), Tier::kShared).Value() > 0;
}

class SharedTierTest : public testing::Test {
 protected:
  ~SharedTierTest() override {
    if (mounted_) umount2(root_.c_str(), MNT_DETACH);
  }

  CacheOptions Options(int quota_blocks = 1000, int host_blocks = 200, int nvme_blocks = 0) const {
    CacheOptions options = OptionsFor(folder_.path() / "nvme", host_blocks, nvme_blocks);
    options.shared_dir = root_;
    options.shared_bytes = quota_blocks * kFileBytes;
    options.lease_time = absl::Milliseconds(500);
    return options;
  }

  std::filesystem::path PathOf(const BlockKey& key, const std::string& model = "digest") const {
    return BlockPath(root_ / BlockNamespace{model, "cpu-f16", kBlockBytes}.FolderName(), key);
  }

  // Returns how many of a chain's blocks the volume has, and checks that they are its first ones.
  int Held(const std::vector<BlockKey>& keys, const std::string& model = "digest") const {
    const auto exists = [&](const BlockKey& key) {
      return std::filesystem::exists(PathOf(key, model));
    };
    EXPECT_TRUE(std::ranges::is_partitioned(keys, exists));
    return static_cast<int>(std::ranges::count_if(keys, exists));
  }

  // Ends a request, and waits until the volume has its blocks.
  void Use(CacheRig& rig, const std::vector<BlockKey>& keys) const {
    const absl::Time before = absl::Now() - absl::Milliseconds(1);
    rig.Store(keys);
    rig.cache().Touch({keys});
    WaitUntil([&] {
      return std::ranges::all_of(keys, [&](const BlockKey& key) {
        const auto file = DescribeFile(PathOf(key, rig.options().model_digest), key);
        return file && file->used > before;
      });
    });
    absl::SleepFor(absl::Milliseconds(2));  // The next use then gets a later time.
  }

  void Fill(const std::vector<BlockKey>& keys) const {
    CacheRig writer(Options());
    Use(writer, keys);
    writer.cache().FinishSaving(absl::Minutes(1));
  }

  int64_t Files() const { return std::ssize(FilesUnder(root_, ".kv")); }

  bool Mount(int blocks) { return Mount(fmt::format("size={}", blocks * kFileBytes)); }
  bool Mount(const std::string& limits) {
    std::filesystem::create_directories(root_);
    mounted_ = UsePrivateMounts() && mount("tmpfs", root_.c_str(), "tmpfs", 0, limits.c_str()) == 0;
    return mounted_;
  }

  const TempFolder folder_;
  const std::filesystem::path root_ = folder_.path() / "shared";
  const std::vector<BlockKey> keys_ = Chain("a", 12);
  bool mounted_ = false;
};

}  // namespace rekindle
