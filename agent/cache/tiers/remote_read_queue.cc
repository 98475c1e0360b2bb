#include "agent/cache/tiers/remote_read_queue.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/base/units.h"

namespace rekindle {

bool RemoteReadQueue::Answers(const std::string& source) const {
  const auto found = sources_.find(source);
  return found == sources_.end() || (found->second.overdue == 0 && !found->second.retry_at);
}

bool RemoteReadQueue::shared_usable() const {
  return limits_.shared_quota_bytes > 0 && shared_works_ && Answers(kVolume);
}

bool RemoteReadQueue::PeerUsable(const std::string& url) const {
  return limits_.peers && !url.empty() && Answers(url);
}

// In a tie the volume wins, since reading it costs no other agent any work.
bool RemoteReadQueue::PeerIsSooner(int blocks, absl::Time now) const {
  const auto seconds = [&](Tier tier) {
    const Link route = link(tier, now);
    return static_cast<double>(route.queued_bytes + blocks * limits_.block_bytes) /
           route.bytes_per_s;
  };
  return seconds(Tier::kPeer) < seconds(Tier::kShared);
}

void RemoteReadQueue::QueueProbe(CallId call, std::vector<BlockKey> keys, absl::Time now) {
  probes_.push_back({call, std::move(keys), now + limits_.probe_timeout});
}

void RemoteReadQueue::QueueSearch(CallId call, std::vector<BlockKey> keys,
                                  std::set<GroupBlock> held, absl::Time now) {
  probes_.push_back(
      {call, std::move(keys), now + limits_.probe_timeout, Kind::kSearch, std::move(held)});
}

void RemoteReadQueue::QueueRead(const BlockKey& key, const std::string& source, bool expected) {
  const bool is_new = queued_.emplace(key, source).second;
  REKINDLE_CHECK(is_new);
  sources_[source].reads.push_back({next_ticket_++, key, expected});
}

void RemoteReadQueue::CancelRead(const BlockKey& key) {
  if (!IsQueued(key)) return;
  std::deque<QueuedRead>& reads = sources_.at(queued_.extract(key).mapped()).reads;
  reads.erase(std::ranges::find(reads, key, &QueuedRead::key));
}

void RemoteReadQueue::ExpireRead(const BlockKey& key, absl::Time now) {
  if (!IsQueued(key)) return;
  const std::string source = queued_.at(key);
  CancelRead(key);
  CountTimeout(source, limits_.deadline);
  BackOff(source, now);
}

void RemoteReadQueue::Expire(absl::Time now) {
  for (auto& [id, job] : jobs_) {
    if (!job.overdue && job.deadline <= now) Abandon(job, now);
  }
  for (; !probes_.empty() && probes_.front().deadline <= now; probes_.pop_front()) {
    outcomes_.push_back({.call = probes_.front().call});
    CountTimeout(kVolume, limits_.probe_timeout);
  }
  for (auto& [name, source] : sources_) {
    if (source.retry_at <= now) source.retry_at.reset();
  }
  std::erase_if(sources_, [](const auto& entry) {
    const Source& source = entry.second;
    return source.reads.empty() && source.reading + source.overdue == 0 && !source.retry_at;
  });
}

void RemoteReadQueue::StartProbes(absl::Time now) {
  for (; !probes_.empty() && probing_ < kMaxSharedProbes; probes_.pop_front()) {
    ++probing_;
    Probe& probe = probes_.front();
    const Job job = {.kind = probe.kind,
                     .source = kVolume,
                     .call = probe.call,
                     .deadline = now + limits_.probe_timeout};
    Start(job, std::move(probe.keys), std::move(probe.held));
  }
}

// The oldest read whose source has room goes first. All peers together may hold twice as many slots
// as one peer, so that a peer that hangs does not stop pulls from the others.
std::optional<BlockKey> RemoteReadQueue::NextRead() const {
  const QueuedRead* next = nullptr;
  for (const auto& [name, source] : sources_) {
    if (source.reads.empty() || source.reading >= limits_.remote_slots()) continue;
    if (name != kVolume && pulling_ >= 2 * limits_.remote_slots()) continue;
    if (next == nullptr || source.reads.front().ticket < next->ticket) next = &source.reads.front();
  }
  return next == nullptr ? std::nullopt : std::optional(next->key);
}

void RemoteReadQueue::StartRead(const BlockKey& key, int slot, absl::Time now) {
  const std::string name = std::move(queued_.extract(key).mapped());
  Source& source = sources_.at(name);
  ++source.reading;
  if (name != kVolume) ++pulling_;
  meters_[TierOf(name)].Begin(now);
  Start({.kind = name == kVolume ? Kind::kRead : Kind::kPull,
         .source = name,
         .read = source.reads.front(),
         .slot = slot,
         .deadline = now + limits_.remote_timeout},
        {key});
  source.reads.pop_front();
}

void RemoteReadQueue::Start(Job job, std::vector<BlockKey> keys, std::set<GroupBlock> held) {
  plan_.remote_jobs.push_back(
      {next_job_, job.kind, job.slot, std::move(keys), job.source, std::move(held)});
  jobs_.emplace(next_job_++, std::move(job));
}

void RemoteReadQueue::Finished(JobId id, RemoteResult result, absl::Time now) {
  const Job job = std::move(jobs_.extract(id).mapped());
  const Tier tier = TierOf(job.source);
  Source& source = sources_[job.source];
  --(job.is_probe() ? probing_ : source.reading);
  if (job.kind == Kind::kPull) --pulling_;
  if (job.overdue) {
    --source.overdue;
    if (job.slot >= 0)
      outcomes_.push_back({.kind = Outcome::Kind::kSlotReturned, .slot = job.slot});
    return;
  }

  if (job.is_probe()) {
    outcomes_.push_back({.call = job.call, .held = result.held, .found = std::move(result.found)});
  } else {
    meters_[tier].End(result.fault ? 0 : limits_.block_bytes, now);
    outcomes_.push_back({.kind = result.fault ? Outcome::Kind::kReadFailed : Outcome::Kind::kRead,
                         .key = job.read.key,
                         .slot = job.slot,
                         .source = tier});
  }
  if (!result.fault || (result.fault == CacheFault::kMissing && !job.read.expected)) return;
  plan_.remote_errors.push_back({tier, *result.fault, std::move(result.cause)});
  // A damaged file on the volume casts no doubt on its other files. A damaged answer from a peer
  // does cast doubt on the peer.
  const bool affects_one_block = result.fault == CacheFault::kMissing ||
                                 (result.fault == CacheFault::kCorrupt && tier == Tier::kShared);
  if (!affects_one_block) BackOff(job.source, now);
}

void RemoteReadQueue::Abandon(Job& job, absl::Time now) {
  job.overdue = true;
  ++sources_[job.source].overdue;
  if (job.is_probe()) {
    outcomes_.push_back({.call = job.call});
  } else {
    meters_[TierOf(job.source)].End(0, now);
    outcomes_.push_back({.kind = Outcome::Kind::kReadAbandoned,
                         .key = job.read.key,
                         .slot = job.slot,
                         .source = TierOf(job.source)});
  }
  CountTimeout(job.source, job.is_probe() ? limits_.probe_timeout : limits_.remote_timeout);
  BackOff(job.source, now);
}

void RemoteReadQueue::BackOff(const std::string& name, absl::Time now) {
  Source& source = sources_[name];
  source.retry_at = now + limits_.deadline;
  for (const QueuedRead& read : std::exchange(source.reads, {})) {
    queued_.erase(read.key);
    outcomes_.push_back(
        {.kind = Outcome::Kind::kReadFailed, .key = read.key, .source = TierOf(name)});
  }
  if (name != kVolume) return;
  for (const Probe& probe : std::exchange(probes_, {})) outcomes_.push_back({.call = probe.call});
}

void RemoteReadQueue::CountTimeout(const std::string& source, absl::Duration waited) {
  plan_.remote_errors.push_back(
      {TierOf(source), CacheFault::kTimeout,
       fmt::format("{} did not answer within {}", source == kVolume ? "the volume" : source,
                   FormatTime(waited))});
}

std::optional<RemoteReadQueue::Outcome> RemoteReadQueue::TakeOutcome() {
  if (outcomes_.empty()) return std::nullopt;
  Outcome outcome = std::move(outcomes_.front());
  outcomes_.pop_front();
  return outcome;
}

absl::Time RemoteReadQueue::next_deadline() const {
  absl::Time next = probes_.empty() ? absl::InfiniteFuture() : probes_.front().deadline;
  for (const auto& [id, job] : jobs_) {
    if (!job.overdue) next = std::min(next, job.deadline);
  }
  for (const auto& [name, source] : sources_) {
    next = std::min(next, source.retry_at.value_or(next));
  }
  return next;
}

Link RemoteReadQueue::link(Tier tier, absl::Time now) const {
  int64_t blocks = 0;
  for (const auto& [name, source] : sources_) {
    if (TierOf(name) == tier && source.overdue == 0) {
      blocks += std::ssize(source.reads) + source.reading;
    }
  }
  return {meters_[tier].bytes_per_s(now), blocks * limits_.block_bytes,
          tier == Tier::kShared ? shared_usable() : limits_.peers};
}

}  // namespace rekindle
