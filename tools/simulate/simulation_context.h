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

// A part of the scheduler that a run can turn off, to show what it contributes. Each comment says
// what happens without it.
enum class Mechanism {
  kCostOrder,         // Requests are served in order of arrival.
  kWriteOnce,         // A block is written again whenever it is evicted.
  kOverlap,           // A load stops its GPU.
  kEarlyLoads,        // Nothing is loaded while a request waits.
  kPartialAdmission,  // A request waits until all of it fits.
  kRestoreChoice,     // Whatever is stored is loaded.
  kPrefixSharing,     // Concurrent requests each compute their common prefix.
  kStepBudget,        // Only --max-batch-tokens limits a step.
  kResumeRouting,     // Routers take any run of KV for a hit, with or without a checkpoint.
};

// A change in conditions, which shows how a router copes with what it was not tuned for. kHotPrompt
// holds from the start, and the others begin as the warm-up ends.
enum class Disturbance {
  kSlowStorage,  // The first node's disks and its link to the shared volume become 10 times slower.
  kSlowGpus,     // Every second GPU runs at half speed.
  kHotPrompt,    // Four in five sessions begin with the same 16,384 tokens.
  kReplaceNode,  // The first node finishes its requests and takes no more, and an empty one joins.
};

// The probability that a request is cancelled, that a block's transfer stalls, and that it fails.
struct FaultRates {
  double cancel = 0;
  double slow_transfer = 0;
  double failed_transfer = 0;
};

// Describes the cluster to simulate, with the settings that `rekindle simulate` has flags for.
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
  // The bytes a second that a load moves without Mechanism::kOverlap. The default is PCIe's rate.
  std::optional<int64_t> blocking_load_rate;

  std::set<Disturbance> disturbances;
  std::optional<FaultRates> faults;  // If set, every engine's blocks are audited at every step too.
};

// Holds the clock, the random numbers and the settings of one run. Not thread-safe.
class SimulationContext {
 public:
  SimulationContext(const SimulatedDeployment& to_run, uint64_t seed)
      : deployment(to_run),
        hardware(to_run.hardware),
        block_bytes(hardware.page_bytes()),
        shape(hardware.shape()),
        window(AttentionWindow::Of(shape)),
        faults(to_run.faults.value_or(FaultRates())),
        seed_(seed) {}

  bool Has(Mechanism mechanism) const { return !deployment.without.contains(mechanism); }
  bool Has(Disturbance disturbance) const { return deployment.disturbances.contains(disturbance); }
  // Returns a number in [0, 1). A seed gives the same sequence on every machine.
  double Random() { return UnitInterval(MixBits(seed_, ++draws_)); }
  bool Happens(double chance) { return chance > 0 && Random() < chance; }

  // Returns the time that one block takes over a link of this rate, or zero if there is no link.
  Nanos BlockTime(int64_t bytes_per_s) const {
    if (bytes_per_s == 0) return 0;
    return std::max<Nanos>(
        1, SecondsToNanos(static_cast<double>(block_bytes) / static_cast<double>(bytes_per_s)));
  }
  // Returns a transfer's extra delay. It is zero except for a fault, which may outlast the cache's
  // deadline.
  Nanos Stall() { return Happens(faults.slow_transfer) ? SecondsToNanos(8 * Random()) : 0; }

  // Describes, for the cost model, a link that carries a block in `block_time`.
  Link LinkOf(const FifoResource& link, Nanos block_time) const {
    if (block_time == 0) return {};
    return {static_cast<double>(block_bytes) * 1e9 / static_cast<double>(block_time),
            link.Backlog(clock.now()) / block_time * block_bytes};
  }

  const SimulatedDeployment& deployment;
  const HardwareProfile& hardware;
  const int64_t block_bytes;  // The size of a page.
  const CacheShape shape;
  const AttentionWindow window;
  const FaultRates faults;
  VirtualClock clock;
  Status broken_invariant;                    // An error here ends the run.
  std::shared_ptr<const TokenSketch> sketch;  // It is set only for `--prefetch similar`.

 private:
  const uint64_t seed_;
  uint64_t draws_ = 0;
};

}  // namespace rekindle
