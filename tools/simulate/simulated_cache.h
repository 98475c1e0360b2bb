#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "agent/cache/cache_core.h"
#include "agent/cache/peers/peer_request_queue.h"
#include "agent/cache/shared/shared_job_runner.h"
#include "core/report.h"
#include "tools/simulate/simulated_volume.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// Runs one node's CacheCore in simulated time, as TieredCache runs it in an agent. It models the
// node's disks and network, and makes no decision of its own.
//
// The calls are those of BlockStore, except that a block is a slot's number and has no bytes.
// Callbacks run later, never within the call. Not thread-safe.
class SimulatedCache {
 public:
  using LookupDone = absl::AnyInvocable<void(StoredPrefix)>;
  using SlotDone = absl::AnyInvocable<void(const SlotAnswer&)>;
  // Has the node's engines call Store() for those of the blocks that they hold, before it returns.
  using Recall = std::function<void(std::span<const BlockKey>)>;

  // The cache adds itself to `peers`, which has the caches of all nodes in the order of their
  // numbers. `volume` and `peers` outlive it.
  SimulatedCache(SimulationContext& context, SimulatedVolume& volume,
                 std::vector<SimulatedCache*>& peers, Recall recall);

  // Returns what stands for a node's URL in a PeerPrefix.
  static std::string UrlOf(int node) { return std::to_string(node); }

  bool enabled() const { return limits().slots > 0; }
  int64_t host_blocks() const { return limits().host_tier ? limits().slots : 0; }
  PerTier<Link> links() const { return expected_.AddTo(core_.links(time())); }
  void ExpectLoads(const PerTier<int>& change) { expected_.Add(change); }

  void Lookup(std::vector<BlockKey> keys, std::string tenant, std::optional<PeerPrefix> peer,
              LookupDone done);
  // If the answer has a slot, EndLoad() must follow.
  void Load(const BlockKey& key, const SourceHint& where, SlotDone done);
  void EndLoad(int slot);
  // If the answer has a slot, EndStore() must follow.
  void Store(const BlockKey& key, bool to_disk, SlotDone done);
  void EndStore(int slot, bool filled);
  void Touch(const PrefixUse& use);
  void Prefetch(PrefetchSource source, std::vector<BlockKey> keys);
  void OnDevice(std::span<const BlockChange> changes);

  // Occupies the disks for one block's write, as the ablation of Mechanism::kWriteOnce needs.
  void ChargeDiskWrite();
  // Slows the disks and the link to the shared volume.
  void SlowStorage(int factor);

  AgentReport TakeReport() { return {{}, std::exchange(changes_, {}), links()}; }
  const CacheCore& core() const { return core_; }

 private:
  // A request that another node has made of this one.
  struct PeerRequest {
    SimulatedCache* from = nullptr;
    JobId job = 0;
    BlockKey key;
  };

  const CacheLimits& limits() const { return core_.limits(); }
  absl::Time time() const { return context_.clock.time(); }

  void PlanSoon();
  void PlanNow();
  void WakeBy(absl::Time due);
  void Start(const DiskJob& job);
  void Start(const RemoteJob& job);
  void Start(const SharedJob& job);
  void FinishRemote(Nanos end, JobId job, RemoteResult result);

  void Serve(const PeerRequest& request);
  void ServeNext();
  void Answer(const PeerRequest& request, std::optional<int> slot);

  SimulationContext& context_;
  const std::vector<SimulatedCache*>& peers_;
  const Recall recall_;
  CacheCore core_;
  ExpectedLoads expected_{context_.block_bytes};
  SimulatedMount mount_;
  SharedJobRunner shared_jobs_;
  PeerRequestQueue<PeerRequest> peer_requests_{limits().remote_slots()};

  absl::flat_hash_map<CallId, LookupDone> lookups_;
  absl::flat_hash_map<CallId, SlotDone> slot_calls_;
  std::vector<BlockChange> changes_;  // Since the last report.
  bool plan_is_due_ = false;
  absl::Time wake_at_ = absl::InfiniteFuture();

  FifoResource disk_;  // Reads and writes share it.
  FifoResource network_in_;
  FifoResource network_out_;
  Nanos read_time_ = context_.BlockTime(context_.hardware.nvme_read_rate);
  Nanos write_time_ = context_.BlockTime(context_.hardware.nvme_write_rate);
  const Nanos disk_latency_ = ToNanos(context_.hardware.nvme_latency);
  const Nanos network_time_ = context_.BlockTime(context_.hardware.network_rate);
  const Nanos network_latency_ = ToNanos(context_.hardware.network_latency);
};

}  // namespace rekindle
