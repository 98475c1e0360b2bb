#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"

namespace rekindle {

// How far a lookup's search for checkpoints has come. See CheckpointLocator.
struct CheckpointProgress {
  bool probed_first_pages = false;
  std::set<GroupBlock> probed_blocks;  // The disks have been asked for all pages of these.
  bool searched_shared = false;
  std::vector<GroupBlock> on_shared;
};

// A lookup, load or store that awaits its answer.
struct CacheCall {
  enum class Kind : uint8_t { kLookup, kLoad, kStore, kAnswered };

  Kind kind = Kind::kLookup;
  // A disk that is still being listed is asked about the call's blocks. This is the number of such
  // disks that have yet to answer.
  int probes = 0;
  absl::Time deadline;
  BlockKey key;       // The block of a load or a store.
  PeerPrefix peer{};  // A peer that may hold the blocks. A load has only its URL.

  // These fields belong to a lookup. The shared volume holds keys[shared_begin, shared_end).
  std::vector<BlockKey> keys{};
  std::string tenant{};
  bool asked_shared = false;
  int shared_begin = 0;
  int shared_end = 0;
  std::unique_ptr<CheckpointProgress> checkpoints{};  // It is null for a plain model.

  // These fields belong to a load: the tier where it expects its block, and where it may still try.
  Tier expected = Tier::kHost;
  bool try_shared = false;
  bool try_device = false;
  // The time of last use that a copy gets if it comes from a device or from outside the node.
  absl::Time used{};

  bool to_disk = true;  // Whether a store's block is worth a write to disk.
};

// Numbers the open calls and tracks their deadlines. Every call gets the same time to finish, so
// the oldest open call always has the earliest deadline, and a queue is enough. Not thread-safe.
class CallTable {
 public:
  explicit CallTable(absl::Duration timeout) : timeout_(timeout) {}

  CallId Add(CacheCall::Kind kind, const BlockKey& key, absl::Time now) {
    calls_.push_back({.kind = kind, .deadline = now + timeout_, .key = key, .used = now});
    return next_id_++;
  }

  // The call must be open. The reference stays valid until it is closed.
  CacheCall& operator[](CallId id) { return calls_[id - oldest_id_]; }
  const CacheCall& operator[](CallId id) const { return calls_[id - oldest_id_]; }
  absl::Time StartOf(CallId id) const { return (*this)[id].deadline - timeout_; }

  bool IsOpen(CallId id) const {
    return id >= oldest_id_ && (*this)[id].kind != CacheCall::Kind::kAnswered;
  }

  void Close(CallId id) {
    (*this)[id].kind = CacheCall::Kind::kAnswered;
    while (!calls_.empty() && calls_.front().kind == CacheCall::Kind::kAnswered) {
      calls_.pop_front();
      ++oldest_id_;
    }
  }

  absl::Time next_deadline() const {
    return calls_.empty() ? absl::InfiniteFuture() : calls_.front().deadline;
  }

  // Returns the oldest open call if its deadline has come.
  std::optional<CallId> Overdue(absl::Time now) const {
    return next_deadline() <= now ? std::optional(oldest_id_) : std::nullopt;
  }

 private:
  const absl::Duration timeout_;
  CallId oldest_id_ = 1;
  CallId next_id_ = 1;
  std::deque<CacheCall> calls_;  // Every call from the oldest open one on, in the order of the ids.
};

}  // namespace rekindle
