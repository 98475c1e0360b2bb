#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/scheduler/scheduler.h"
#include "tools/simulate/near_memory.h"
#include "tools/simulate/simulated_cache.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// All that the simulated model ever says. It says the second if a request is biased towards it.
inline constexpr Token kSimulatedToken = 1;
inline constexpr Token kSimulatedToolCall = 2;

// The production Scheduler on a modelled GPU and its PCIe link.
class SimulatedEngine {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnEvent(RequestId id, const GenerateEvent& event) = 0;
  };

  // Of a prefix that the router has sent for.
  struct Pull {
    SimulatedCache* peer = nullptr;
    int blocks = 0;
  };

  SimulatedEngine(SimulationContext& world, SimulatedCache& cache, Listener& listener);

  void Add(RequestId id, GenerateRequest request, std::vector<BlockKey> keys, Pull pull);
  void Cancel(RequestId id);
  void SlowDown(int factor) { slowdown_ = factor; }

  AgentReport TakeReport(int index);
  const Scheduler& scheduler() const { return scheduler_; }
  const FifoResource& gpu() const { return gpu_; }
  Nanos stopped() const { return stopped_; }  // The part of its busy time that loads took.

 private:
  // A transfer's end need not be acted on at once; real threads would not, either.
  void PlanSoon();
  void PlanNow();
  void RunStep(const Step& step);
  void StartLookup(Lookup lookup);
  void StartLoad(const BlockTransfer& load);
  void StartStore(const BlockTransfer& store);
  void RewriteEvicted(const std::vector<BlockChange>& changes);

  SimulationContext& world_;
  SimulatedCache& cache_;
  Listener& listener_;
  Scheduler scheduler_;
  absl::flat_hash_map<RequestId, Pull> pulls_;
  std::vector<BlockChange> changes_;
  bool plan_is_due_ = false;

  FifoResource gpu_;
  NearMemoryPlanner near_memory_{world_.hardware};
  Nanos stopped_ = 0;
  int slowdown_ = 1;
  FifoResource to_device_;
  FifoResource to_host_;
  const Nanos pcie_time_ = world_.BlockTime(world_.hardware.pcie_rate);
  const bool overlaps_ = world_.Has(Mechanism::kOverlap);
  const bool writes_once_ = world_.Has(Mechanism::kWriteOnce);
  const Nanos blocking_time_ =
      world_.BlockTime(world_.deployment.blocking_load_rate.value_or(world_.hardware.pcie_rate));
};

}  // namespace rekindle
