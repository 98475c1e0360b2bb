#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/scheduler/scheduler.h"
#include "tools/simulate/near_memory.h"
#include "tools/simulate/simulated_cache.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// The simulated model generates only these two tokens. It gives the second to a request that has a
// logit bias, which is how a workload asks for an answer that calls a tool.
inline constexpr Token kSimulatedToken = 1;
inline constexpr Token kSimulatedToolCall = 2;

// Runs the production Scheduler in simulated time, as Engine runs it in an agent. It models one GPU
// and its PCIe link. Not thread-safe.
class SimulatedEngine {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnEvent(RequestId id, GenerateEvent event) = 0;
  };

  SimulatedEngine(SimulationContext& context, SimulatedCache& cache, Listener& listener);

  void Add(RequestId id, GenerateRequest request, std::vector<BlockKey> keys);
  void Cancel(RequestId id);
  // Offers the cache those of the blocks that the device holds, before it returns.
  void StoreAgain(std::span<const BlockKey> keys);
  // Makes every later step take `factor` times as long.
  void SlowDown(int factor) { slowdown_ = factor; }

  AgentReport TakeReport(int index);
  const Scheduler& scheduler() const { return scheduler_; }
  const FifoResource& gpu() const { return gpu_; }
  // Returns the part of the GPU's busy time in which a blocking load had stopped it.
  Nanos stopped() const { return stopped_; }
  // Returns how many of the group's pages the engine has copied to the cache.
  int64_t stored_pages(CacheGroup group) const { return stored_pages_[static_cast<size_t>(group)]; }

 private:
  // Plans after a short delay, which stands for the latency of a real engine's threads. The ends of
  // many transfers then share one plan.
  void PlanSoon();
  void PlanNow();
  void RunStep(const Step& step);
  void StartLookup(StoreLookup lookup);
  void StartLoad(const BlockTransfer& load);
  void StartStore(const BlockTransfer& store);
  void RewriteEvicted(const std::vector<BlockChange>& changes);

  SimulationContext& context_;
  SimulatedCache& cache_;
  Listener& listener_;
  Scheduler scheduler_;
  std::vector<BlockChange> changes_;  // Since the last report.
  bool plan_is_due_ = false;
  std::array<int64_t, kCacheGroups.size()> stored_pages_{};

  FifoResource gpu_;
  NearMemoryPlanner near_memory_{context_.hardware};
  Nanos stopped_ = 0;
  int slowdown_ = 1;
  FifoResource to_device_;
  FifoResource to_host_;
  const Nanos pcie_time_ = context_.BlockTime(context_.hardware.pcie_rate);
  const bool overlaps_ = context_.Has(Mechanism::kOverlap);
  const bool writes_once_ = context_.Has(Mechanism::kWriteOnce);
  const Nanos blocking_time_ = context_.BlockTime(
      context_.deployment.blocking_load_rate.value_or(context_.hardware.pcie_rate));
};

}  // namespace rekindle
