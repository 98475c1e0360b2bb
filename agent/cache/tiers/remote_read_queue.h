#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/link_meter.h"

namespace rekindle {

// Queues the reads from outside the node, which go to the shared volume or to a peer, and decides
// which runs next. It does not know what these sources hold, only how they have been answering.
//
// It backs off from a source that fails or is late. The source's queued reads fail at once, and it
// is not used again until CacheLimits::deadline has passed and its overdue jobs have returned. So
// only the first request waits for a broken source. Not thread-safe.
class RemoteReadQueue {
 public:
  // A source's name is a peer's URL, or this empty string for the shared volume.
  static constexpr const char* kVolume = "";

  // What became of a queued probe or read. The kinds mean the same as in NvmeQueue::Outcome.
  struct Outcome {
    enum class Kind : uint8_t { kProbed, kRead, kReadFailed, kReadAbandoned, kSlotReturned };

    Kind kind = Kind::kProbed;
    CallId call = 0;
    int held = 0;  // How many of a probe's keys, from their start, the volume holds.
    std::vector<GroupBlock> found{};  // What a search found. A search also ends in kProbed.
    BlockKey key{};
    int slot = -1;
    Tier source = Tier::kShared;
  };

  // It adds its jobs and errors to `plan`, which must outlive it.
  RemoteReadQueue(const CacheLimits& limits, CachePlan& plan) : limits_(limits), plan_(plan) {}

  void set_shared_works(bool works) { shared_works_ = works; }
  bool shared_usable() const;
  bool PeerUsable(const std::string& url) const;
  // Whether `blocks` would come sooner from a peer than from the volume.
  bool PeerIsSooner(int blocks, absl::Time now) const;

  // Asks how many of `keys`, from their start, the shared volume holds. The volume must be usable.
  void QueueProbe(CallId call, std::vector<BlockKey> keys, absl::Time now);
  // Asks the volume, which must be usable, for a checkpoint. A search is queued and timed as a
  // probe.
  void QueueSearch(CallId call, std::vector<BlockKey> keys, std::set<GroupBlock> held,
                   absl::Time now);
  // The source must be usable, and the key must not be queued. A missing block counts as an error
  // only if it was `expected` there.
  void QueueRead(const BlockKey& key, const std::string& source, bool expected);
  bool IsQueued(const BlockKey& key) const { return !queued_.empty() && queued_.contains(key); }
  // These two drop a queued read, and do nothing if it has started. ExpireRead() also counts a
  // timeout and backs off from the source.
  void CancelRead(const BlockKey& key);
  void ExpireRead(const BlockKey& key, absl::Time now);

  // One round of planning calls Expire(), StartProbes(), and then StartRead() for as long as
  // NextRead() gives a key and there are slots.
  void Expire(absl::Time now);
  void StartProbes(absl::Time now);
  std::optional<BlockKey> NextRead() const;
  void StartRead(const BlockKey& key, int slot, absl::Time now);

  void Finished(JobId id, RemoteResult result, absl::Time now);
  // Returns the oldest outcome that has not been taken yet.
  std::optional<Outcome> TakeOutcome();

  absl::Time next_deadline() const;
  // `tier` is kShared or kPeer. All peers count as one link: the node's network.
  Link link(Tier tier, absl::Time now) const;
  const LinkMeter& meter(Tier tier) const { return meters_[tier]; }

 private:
  using Kind = RemoteJob::Kind;

  struct QueuedRead {
    int64_t ticket = 0;  // Orders the reads of all sources by their arrival.
    BlockKey key;
    bool expected = false;
  };

  struct Source {
    std::deque<QueuedRead> reads;
    int reading = 0;
    int overdue = 0;
    std::optional<absl::Time> retry_at;
  };

  struct Probe {
    CallId call = 0;
    std::vector<BlockKey> keys;
    absl::Time deadline;
    Kind kind = Kind::kProbe;
    std::set<GroupBlock> held{};
  };

  struct Job {
    Kind kind = Kind::kProbe;
    std::string source;
    CallId call = 0;    // The call that a probe is for.
    QueuedRead read{};  // What a read or a pull is for.
    int slot = -1;
    absl::Time deadline;
    bool overdue = false;

    bool is_probe() const { return kind == Kind::kProbe || kind == Kind::kSearch; }
  };

  static Tier TierOf(const std::string& source) {
    return source == kVolume ? Tier::kShared : Tier::kPeer;
  }
  bool Answers(const std::string& source) const;
  void Start(Job job, std::vector<BlockKey> keys, std::set<GroupBlock> held = {});
  void Abandon(Job& job, absl::Time now);
  void BackOff(const std::string& source, absl::Time now);
  void CountTimeout(const std::string& source, absl::Duration waited);

  const CacheLimits limits_;
  CachePlan& plan_;
  bool shared_works_ = true;
  std::map<std::string, Source> sources_;              // Only the busy and backed-off ones.
  absl::flat_hash_map<BlockKey, std::string> queued_;  // The source of each queued read.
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
