// Times the tiers' bookkeeping alone, without any I/O. Each chain, which is the blocks of one
// prompt, is stored while the tiers are full, and later looked up and loaded from the disk.
#include <fmt/core.h>

#include <cstring>
#include <vector>

#include "agent/cache/tiers/tier_planner.h"
#include "core/base/clock.h"
#include "core/base/status.h"

namespace rekindle {
namespace {

constexpr int kChainBlocks = 64;
constexpr int kHostChains = 256;
constexpr int kDiskChains = 16'384;
constexpr int kTimedChains = 32'768;

std::vector<BlockKey> Chain(int64_t number) {
  std::vector<BlockKey> keys(kChainBlocks);
  for (int i = 0; i < kChainBlocks; ++i) {
    const uint64_t mixed = (number * kChainBlocks + i) * uint64_t{0x9e3779b97f4a7c15};
    std::memcpy(keys[i].bytes.data(), &mixed, sizeof mixed);
  }
  return keys;
}

class Driver {
 public:
  void Store(const std::vector<BlockKey>& keys) {
    for (const BlockKey& key : keys) planner_.Store(key, now_);
    Settle();
    planner_.Touch({keys}, now_);
  }

  void Load(const std::vector<BlockKey>& keys) {
    planner_.Lookup(keys, now_);
    for (const BlockKey& key : keys) planner_.Load(key, now_);
    Settle();
  }

  int64_t hits() const { return hits_; }

 private:
  // Carries out plans until there is nothing left to do. Each plan's jobs end before the next plan.
  void Settle() {
    for (bool busy = true; busy;) {
      const CachePlan plan = planner_.Plan(now_);
      now_ += absl::Microseconds(100);
      for (const DiskJob& job : plan.jobs) planner_.DiskFinished(job.id, std::nullopt, now_);
      for (const SlotAnswer& store : plan.stores) {
        if (store.slot) planner_.EndStore(*store.slot, true, now_);
      }
      for (const SlotAnswer& load : plan.loads) {
        if (load.slot) planner_.EndLoad(*load.slot);
        hits_ += load.slot ? 1 : 0;
      }
      busy = !(plan.jobs.empty() && plan.stores.empty() && plan.loads.empty());
    }
  }

  TierPlanner planner_{{.slots = kHostChains * kChainBlocks,
                        .disks = 1,
                        .disk_quota_bytes = int64_t{kDiskChains} * kChainBlocks,
                        .block_bytes = 1,
                        .file_bytes = 1}};
  absl::Time now_ = absl::FromUnixSeconds(1);
  int64_t hits_ = 0;
};

void Run() {
  Driver driver;
  for (int chain = 0; chain < kDiskChains; ++chain) driver.Store(Chain(chain));
  absl::Duration storing;
  absl::Duration loading;
  for (int chain = kDiskChains; chain < kDiskChains + kTimedChains; ++chain) {
    const absl::Time start = MonotonicNow();
    driver.Store(Chain(chain));
    const absl::Time stored = MonotonicNow();
    driver.Load(Chain(chain - kDiskChains / 4));
    storing += stored - start;
    loading += MonotonicNow() - stored;
  }
  constexpr int kBlocks = kTimedChains * kChainBlocks;
  REKINDLE_CHECK(driver.hits() == kBlocks);
  fmt::print("with {} blocks on disk: {:.2f} us to store a block, {:.2f} us to load one\n",
             kDiskChains * kChainBlocks, absl::ToDoubleMicroseconds(storing) / kBlocks,
             absl::ToDoubleMicroseconds(loading) / kBlocks);
}

}  // namespace
}  // namespace rekindle

int main() { rekindle::Run(); }
