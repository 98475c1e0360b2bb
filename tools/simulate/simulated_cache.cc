#include "tools/simulate/simulated_cache.h"

#include <algorithm>

#include "agent/cache/cache_options.h"

namespace rekindle {
namespace {

// No folder is ever opened. The names only turn the tiers on, and make a node's disks one array.
CacheLimits SimulatedLimits(const SimulationContext& context) {
  const HardwareProfile& hardware = context.hardware;
  CacheOptions options;
  options.block_bytes = context.block_bytes;
  options.shape = context.shape;
  options.block_tokens = hardware.block_tokens;
  options.engines = static_cast<int>(hardware.gpus_per_node);
  options.host_bytes = hardware.host_cache;
  options.nvme_bytes = hardware.nvme_cache;
  options.nvme_dirs = {"nvme"};
  options.shared_bytes = hardware.shared_cache;
  options.shared_dir = "shared";
  options.eviction = context.deployment.eviction;
  CacheLimits limits = LimitsOf(options);
  limits.peers = limits.peers && hardware.network_rate > 0;
  limits.saves_at_stop = false;  // No simulated node ever stops.
  return limits;
}

}  // namespace

SimulatedCache::SimulatedCache(SimulationContext& context, SimulatedVolume& volume,
                               std::vector<SimulatedCache*>& peers, Recall recall)
    : context_(context),
      peers_(peers),
      recall_(std::move(recall)),
      core_(SimulatedLimits(context), context.deployment.predictions, CacheOptions().lease_time),
      mount_(context, volume, static_cast<int>(peers.size()), limits().file_bytes),
      shared_jobs_(mount_, limits(), CacheOptions().lease_time) {
  peers.push_back(this);
  PlanSoon();
}

void SimulatedCache::Lookup(std::vector<BlockKey> keys, std::string tenant,
                            std::optional<PeerPrefix> peer, LookupDone done) {
  lookups_[core_.Lookup(std::move(keys), std::move(tenant), std::move(peer), time())] =
      std::move(done);
  PlanSoon();
}

void SimulatedCache::Load(const BlockKey& key, const SourceHint& where, SlotDone done) {
  slot_calls_[core_.Load(key, where, time())] = std::move(done);
  PlanSoon();
}

void SimulatedCache::EndLoad(int slot) {
  core_.EndLoad(slot);
  PlanSoon();
}

void SimulatedCache::Store(const BlockKey& key, bool to_disk, SlotDone done) {
  slot_calls_[core_.Store(key, to_disk, time())] = std::move(done);
  PlanSoon();
}

void SimulatedCache::EndStore(int slot, bool filled) {
  core_.EndStore(slot, filled, time());
  PlanSoon();
}

void SimulatedCache::Touch(const PrefixUse& use) {
  core_.Touch(use, time());
  PlanSoon();
}

void SimulatedCache::Prefetch(PrefetchSource source, std::vector<BlockKey> keys) {
  core_.Prefetch(source, std::move(keys), time());
  PlanSoon();
}

void SimulatedCache::OnDevice(std::span<const BlockChange> changes) {
  if (changes.empty() || !core_.tracks_devices()) return;
  core_.OnDevice(changes, time());
  PlanSoon();
}

void SimulatedCache::ChargeDiskWrite() {
  if (limits().disks > 0) disk_.Reserve(context_.clock.now(), write_time_);
}

void SimulatedCache::SlowStorage(int factor) {
  read_time_ *= factor;
  write_time_ *= factor;
  mount_.SlowDown(factor);
}

void SimulatedCache::PlanSoon() {
  if (!std::exchange(plan_is_due_, true)) context_.clock.After(0, [this] { PlanNow(); });
}

void SimulatedCache::PlanNow() {
  plan_is_due_ = false;
  CorePlan plan = core_.Plan(time(), expected_);
  for (const DiskJob& job : plan.jobs) Start(job);
  for (const RemoteJob& job : plan.remote_jobs) Start(job);
  for (const SharedJob& job : plan.shared_jobs) Start(job);
  changes_.insert(changes_.end(), plan.changes.begin(), plan.changes.end());
  for (LookupAnswer& answer : plan.lookups) {
    lookups_.extract(answer.call).mapped()(std::move(answer.prefix));
  }
  for (const auto* answers : {&plan.loads, &plan.stores}) {
    for (const SlotAnswer& answer : *answers) slot_calls_.extract(answer.call).mapped()(answer);
  }
  if (!plan.recalls.empty()) recall_(plan.recalls);
  for (const BlockKey& key : plan.recalls) core_.RecallFinished(key);
  if (plan.plan_again || !plan.recalls.empty()) PlanSoon();
  WakeBy(plan.wake_at);
}

void SimulatedCache::WakeBy(absl::Time due) {
  if (due >= wake_at_) return;
  wake_at_ = due;
  // absl::Time counts quarters of a nanosecond, so this rounds up.
  context_.clock.At(absl::ToUnixNanos(due + absl::Nanoseconds(0.75)), [this, due] {
    if (wake_at_ != due) return;  // An earlier timer took its place.
    wake_at_ = absl::InfiniteFuture();
    PlanSoon();
  });
}

// The disks start empty, so a listing finds nothing. Only moving a block takes them any time.
void SimulatedCache::Start(const DiskJob& job) {
  const Nanos now = context_.clock.now();
  const bool reads = job.kind == DiskJob::Kind::kRead;
  Nanos end = now;
  std::optional<CacheFault> fault;
  if (reads || job.kind == DiskJob::Kind::kWrite) {
    end = disk_.Reserve(now, reads ? read_time_ : write_time_) + disk_latency_ + context_.Stall();
    if (context_.Happens(context_.faults.failed_transfer)) fault = CacheFault::kIo;
  }
  context_.clock.At(end, [this, id = job.id, fault] {
    core_.DiskFinished(id, fault, time());
    PlanSoon();
  });
}

void SimulatedCache::Start(const RemoteJob& job) {
  if (job.kind == RemoteJob::Kind::kPull) {
    return peers_[std::stoi(job.peer)]->Serve({this, job.id, job.keys.front()});
  }
  mount_.BeginJob();
  RemoteResult result = shared_jobs_.Run(job, {});
  FinishRemote(mount_.job_time(), job.id, std::move(result));
}

void SimulatedCache::Start(const SharedJob& job) {
  mount_.BeginJob();
  SharedResult result = shared_jobs_.Run(job, {});
  context_.clock.At(mount_.job_time(), [this, id = job.id, result = std::move(result)]() mutable {
    core_.SharedFinished(id, std::move(result), time());
    PlanSoon();
  });
}

void SimulatedCache::FinishRemote(Nanos end, JobId job, RemoteResult result) {
  context_.clock.At(end, [this, job, result = std::move(result)]() mutable {
    core_.RemoteFinished(job, std::move(result), time());
    PlanSoon();
  });
}

void SimulatedCache::Serve(const PeerRequest& request) {
  if (peer_requests_.full()) {
    return request.from->FinishRemote(context_.clock.now() + network_latency_, request.job,
                                      {.fault = CacheFault::kFull});
  }
  peer_requests_.Add(request);
  ServeNext();
}

void SimulatedCache::ServeNext() {
  while (const std::optional<PeerRequest> next = peer_requests_.StartNext()) {
    slot_calls_[core_.LoadLocal(next->key, time())] = [this,
                                                       request = *next](const SlotAnswer& answer) {
      peer_requests_.EndLoad();
      Answer(request, answer.slot);
      ServeNext();
    };
    PlanSoon();
  }
}

// PeerServer sends a copy of the block, so the slot is free while the answer crosses the network.
void SimulatedCache::Answer(const PeerRequest& request, std::optional<int> slot) {
  Nanos end = context_.clock.now();
  RemoteResult result;
  if (slot) {
    EndLoad(*slot);
    end = std::max(network_out_.Reserve(end, network_time_),
                   request.from->network_in_.Reserve(end, network_time_)) +
          context_.Stall();
    if (context_.Happens(context_.faults.failed_transfer)) result.fault = CacheFault::kIo;
  } else {
    result.fault = CacheFault::kMissing;
  }
  request.from->FinishRemote(end + network_latency_, request.job, std::move(result));
  context_.clock.At(end, [this] {
    peer_requests_.EndAnswer();
    ServeNext();
  });
}

}  // namespace rekindle
