// What a simulation is asked to run, and the state that all its parts share.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "core/base/status.h"
#include "core/tier.h"
#include "engine/kv/retention/token_sketch.h"
#include "engine/prefetch_source.h"
#include "tools/simulate/hardware_profile.h"
#include "tools/simulate/virtual_clock.h"
#include "tools/workload/prompt.h"

namespace rekindle {

// What a run can do without, to show what it contributes.
enum class Mechanism {
  kCostOrder,         // Else first come, first served.
  kWriteOnce,         // Else a block is written again whenever it is evicted.
  kOverlap,           // Else a load stops its GPU.
  kEarlyLoads,        // Else nothing is loaded while a request waits.
  kPartialAdmission,  // Else a request waits until all of it fits.
  kRestoreChoice,     // Else whatever is stored is loaded.
  kPrefixSharing,     // Else concurrent requests each compute their common prefix.
  kStepBudget,        // Else only --max-batch-tokens limits a step.
};

// What a router's fixed weights were not tuned for. All but the prompt begin as the warm-up ends.
enum class Disturbance {
  kSlowStorage,  // The first node's disks and its link to the shared volume become 10 times slower.
  kSlowGpus,     // Every second GPU runs at half speed.
  kHotPrompt,    // Four in five sessions begin with the same 16,384 tokens.
  kReplaceNode,  // The first node finishes its requests and takes no more, and an empty one joins.
};

// Chances, of a request and of a transfer.
struct FaultRates {
  double cancel = 0;
  double slow_transfer = 0;
  double failed_transfer = 0;
};

struct SimulatedDeployment {
  HardwareProfile hardware;
  int nodes = 1;
  int controllers = 1;  // They take requests in turn, and each has a policy of its own.
  int max_num_seqs = 256;
  int max_queue = 1024;
  int max_batch_tokens = 2048;
  EvictionMode eviction = EvictionMode::kLru;
  PredictionSources predictions;

  std::string policy = "rekindle";
  std::map<std::string, double> policy_settings;
  std::set<Mechanism> without;
  std::optional<int64_t> blocking_load_rate;  // Without overlap; by default PCIe's.

  std::set<Disturbance> disturbances;
  std::optional<FaultRates> faults;  // If set, every engine's blocks are audited at every step too.
};

class SimulationContext {
 public:
  SimulationContext(const SimulatedDeployment& to_run, uint64_t seed)
      : deployment(to_run),
        hardware(to_run.hardware),
        block_bytes(kBlockTokens * hardware.kv_bytes_per_token),
        faults(to_run.faults.value_or(FaultRates())),
        seed_(seed) {}

  bool Has(Mechanism mechanism) const { return !deployment.without.contains(mechanism); }
  // In [0, 1), and the same on every machine.
  double Random() { return UnitInterval(MixBits(seed_, ++draws_)); }
  bool Happens(double chance) { return chance > 0 && Random() < chance; }

  // One block over a link of this rate; a link that is absent is never used.
  Nanos BlockTime(int64_t bytes_per_s) const {
    if (bytes_per_s == 0) return 0;
    return std::max<Nanos>(
        1, SecondsToNanos(static_cast<double>(block_bytes) / static_cast<double>(bytes_per_s)));
  }
  // Nothing, or now and then a stall that can pass the cache's deadline.
  Nanos Stall() { return Happens(faults.slow_transfer) ? SecondsToNanos(8 * Random()) : 0; }

  // As the cost model sees a link that carries a block in `block_time`.
  Link Describe(const FifoResource& link, Nanos block_time) const {
    if (block_time == 0) return {};
    return {static_cast<double>(block_bytes) * 1e9 / static_cast<double>(block_time),
            link.Backlog(timeline.now()) / block_time * block_bytes};
  }

  const SimulatedDeployment& deployment;
  const HardwareProfile& hardware;
  const int64_t block_bytes;
  const FaultRates faults;
  VirtualClock timeline;
  Status broken_invariant;
  std::shared_ptr<const TokenSketch> sketch;  // If a prediction needs it.

 private:
  const uint64_t seed_;
  uint64_t draws_ = 0;
};

}  // namespace rekindle
