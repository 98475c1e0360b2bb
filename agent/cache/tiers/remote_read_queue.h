#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/link_meter.h"

namespace rekindle {

// The part of TierPlanner that reads from outside the node: from the shared volume and from peers.
// It does not know what they hold, only how they have been answering.
//
// A source that fails or is late rests: its queue fails at once, and it is not used for a call's
// deadline, nor until its overdue jobs have returned. So only the first request waits for it.
class RemoteReadQueue {
 public:
  // A source is a peer's URL, or this.
  static constexpr const char* kVolume = "";

  // As NvmeQueue's.
  struct Outcome {
    enum class Kind : uint8_t { kProbed, kRead, kReadFailed, kReadAbandoned, kSlotReturned };

    Kind kind = Kind::kProbed;
    CallId call = 0;
    int held = 0;
    BlockKey key{};
    int slot = -1;
    Tier source = Tier::kShared;
  };

  // Adds its jobs and errors to `plan`.
  RemoteReadQueue(const CacheLimits& limits, CachePlan& plan) : limits_(limits), plan_(plan) {}

  void set_shared_works(bool works) { shared_works_ = works; }
  bool shared_usable() const;
  bool PeerUsable(const std::string& url) const;
  // Whether `blocks` would come sooner from a peer than from the volume.
  bool PeerIsSooner(int blocks, absl::Time now) const;

  // These two are for a source that is usable, and a key that is not queued. Unless the block is
  // `expected` there, its absence is no error.
  void QueueProbe(CallId call, std::vector<BlockKey> keys, absl::Time now);
  void QueueRead(const BlockKey& key, const std::string& source, bool expected);
  bool IsQueued(const BlockKey& key) const { return !queued_.empty() && queued_.contains(key); }
  // These two do nothing if the read has started. The second also rests its source.
  void CancelRead(const BlockKey& key);
  void ExpireRead(const BlockKey& key, absl::Time now);

  // One round of planning is Expire(), StartProbes(), then StartRead() for as long as NextRead()
  // gives a key and there are slots.
  void Expire(absl::Time now);
  void StartProbes(absl::Time now);
  std::optional<BlockKey> NextRead() const;
  void StartRead(const BlockKey& key, int slot, absl::Time now);

  void Finished(JobId id, RemoteResult result, absl::Time now);
  // The oldest that has not been taken.
  std::optional<Outcome> TakeOutcome();

  absl::Time next_deadline() const;
  // `tier` is kShared or kPeer. All peers count as one link: the node's network.
  Link link(Tier tier, absl::Time now) const;
  const LinkMeter& meter(Tier tier) const { return meters_[tier]; }

 private:
  using Kind = RemoteJob::Kind;

  struct QueuedRead {
    int64_t ticket = 0;
    BlockKey key;
    bool expected = false;
  };

  struct Source {
    std::deque<QueuedRead> reads;
    int reading = 0;
    int overdue = 0;
    std::optional<absl::Time> rests_until;
  };

  struct Probe {
    CallId call = 0;
    std::vector<BlockKey> keys;
    absl::Time deadline;
  };

  struct Job {
    Kind kind = Kind::kProbe;
    std::string source;
    CallId call = 0;    // Of a probe.
    QueuedRead read{};  // Of the others.
    int slot = -1;
    absl::Time deadline;
    bool overdue = false;
  };

  static Tier TierOf(const std::string& source) {
    return source == kVolume ? Tier::kShared : Tier::kPeer;
  }
  bool Answers(const std::string& source) const;
  void Start(Job job, std::vector<BlockKey> keys);
  void Abandon(Job& job, absl::Time now);
  void Rest(const std::string& source, absl::Time now);
  void CountTimeout(const std::string& source, absl::Duration waited);

  const CacheLimits limits_;
  CachePlan& plan_;
  bool shared_works_ = true;
  std::map<std::string, Source> sources_;              // Those that are busy or rest.
  absl::flat_hash_map<BlockKey, std::string> queued_;  // The source of each.
  std::deque<Probe> probes_;
  int probing_ = 0;
  int pulling_ = 0;
  std::map<JobId, Job> jobs_;
  std::deque<Outcome> outcomes_;
  JobId next_job_ = 1;
  int64_t next_ticket_ = 0;
  PerTier<LinkMeter> meters_;
};

// The most probes of the shared volume that run at once.
inline constexpr int kMaxSharedProbes = 8;

}  // namespace rekindle
