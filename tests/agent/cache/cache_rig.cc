#include "tests/agent/cache/cache_rig.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <thread>
#include <utility>

#include "agent/cache/files/file_store.h"
#include "core/base/clock.h"
#include "tests/agent/cache/test_blocks.h"

namespace rekindle {
namespace {

class PlainMemory final : public HostMemory {
 public:
  explicit PlainMemory(int64_t size_bytes) : pages_(PaddedBytes(size_bytes) / kDiskPageBytes) {}
  std::span<std::byte> bytes() override { return std::as_writable_bytes(std::span(pages_)); }

 private:
  std::vector<DiskPage> pages_;
};

}  // namespace

CacheOptions OptionsFor(const std::filesystem::path& folder, int host_blocks, int nvme_blocks) {
  return {.model_digest = "digest",
          .kv_format = "cpu-f16",
          .block_bytes = kBlockBytes,
          .host_bytes = host_blocks * PaddedBytes(kBlockBytes),
          .nvme_bytes = nvme_blocks * kFileBytes,
          .nvme_dirs = {folder},
          .deadline = absl::Minutes(1)};
}

void WaitUntil(absl::FunctionRef<bool()> condition) {
  const absl::Time deadline = MonotonicNow() + absl::Minutes(1);
  while (!condition()) {
    if (MonotonicNow() > deadline) throw std::runtime_error("gave up waiting");
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void ExpectOneLogLine(const std::string& part, absl::FunctionRef<void()> work) {
  testing::internal::CaptureStderr();
  work();
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(log, '\n'), 1) << log;
  EXPECT_NE(log.find(part), std::string::npos) << log;
}

bool UsePrivateMounts() {
  if (unshare(CLONE_NEWNS) != 0) {
    const uid_t user = geteuid();
    const gid_t group = getegid();
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << fmt::format("{0} {0} 1", user);
    std::ofstream("/proc/self/gid_map") << fmt::format("{0} {0} 1", group);
  }
  return mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

CacheRig::CacheRig(const CacheOptions& options) : options_(options) {
  cache_ = std::make_unique<TieredCache>(
      options, std::make_unique<PlainMemory>(TieredCache::MemoryBytes(options)), metrics_,
      [this](const std::vector<BlockChange>& changes, const PerTier<Link>& links) {
        const std::lock_guard lock(mutex_);
        observed_links_ = links;
        for (const BlockChange& change : changes) {
          std::set<BlockKey>& held = observed_[change.tier];
          EXPECT_TRUE(change.held ? held.insert(change.key).second : held.erase(change.key) == 1);
        }
      });
}

int CacheRig::Store(const std::vector<BlockKey>& keys) {
  std::vector<std::future<bool>> results;
  for (const BlockKey& key : keys) {
    std::promise<bool> result;
    results.push_back(result.get_future());
    cache_->Store(key, true, engine_,
                  [key, result = std::move(result)](std::unique_ptr<ReservedBlock> block) mutable {
                    const bool granted = block != nullptr;
                    if (granted) {
                      const std::span<std::byte> bytes = block->bytes();
                      std::memcpy(bytes.data(), ContentOf(key, std::ssize(bytes)).data(),
                                  bytes.size());
                      block->MarkFilled();
                      block.reset();
                    }
                    result.set_value(granted);
                  });
  }
  int stored = 0;
  for (std::future<bool>& result : results) stored += result.get() ? 1 : 0;
  return stored;
}

std::future<std::optional<Tier>> CacheRig::StartLoad(const BlockKey& key, SourceHint where) {
  std::promise<std::optional<Tier>> result;
  std::future<std::optional<Tier>> future = result.get_future();
  cache_->Load(key, std::move(where), engine_,
               [this, key, result = std::move(result)](std::unique_ptr<LoadedBlock> block) mutable {
                 std::optional<Tier> source;
                 if (block) {
                   const std::string_view bytes(
                       reinterpret_cast<const char*>(block->bytes().data()), block->bytes().size());
                   EXPECT_TRUE(bytes == ContentOf(key, options_.block_bytes)) << key.Hex();
                   source = block->source();
                   block.reset();
                 }
                 result.set_value(source);
               });
  return future;
}

int CacheRig::Load(const std::vector<BlockKey>& keys, const SourceHint& where) {
  std::vector<std::future<std::optional<Tier>>> results;
  for (const BlockKey& key : keys) results.push_back(StartLoad(key, where));
  int loaded = 0;
  for (auto& result : results) loaded += result.get() ? 1 : 0;
  return loaded;
}

StoredPrefix CacheRig::LookupPrefix(const std::vector<BlockKey>& keys,
                                    std::optional<PeerPrefix> peer) {
  std::promise<StoredPrefix> result;
  std::future<StoredPrefix> future = result.get_future();
  cache_->Lookup(keys, "", std::move(peer), engine_,
                 [result = std::move(result)](StoredPrefix prefix) mutable {
                   result.set_value(std::move(prefix));
                 });
  return future.get();
}

void CacheRig::Save(const std::vector<BlockKey>& keys) {
  EXPECT_EQ(Store(keys), std::ssize(keys));
  cache_->Touch({keys});
  Flush();
}

void CacheRig::Flush() { EXPECT_TRUE(cache_->Flush(absl::Minutes(1))); }

std::filesystem::path CacheRig::PathOf(const BlockKey& key) const {
  return FileStore(options_.nvme_dirs.front(), NamespaceOf(options_)).PathOf({.key = key});
}

std::set<BlockKey> CacheRig::Observed(Tier tier) {
  const std::lock_guard lock(mutex_);
  return observed_[tier];
}

PerTier<Link> CacheRig::ObservedLinks() {
  const std::lock_guard lock(mutex_);
  return observed_links_;
}

double CacheRig::Errors(const std::string& reason, Tier tier) {
  return metrics_
      .Counter("rekindle_cache_errors_total", "",
               {{"tier", std::string(TierName(tier))}, {"reason", reason}})
      .Value();
}

}  // namespace rekindle
