#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/base/fair_share.h"
#include "core/base/status.h"
#include "core/report.h"
#include "engine/scheduler/pending_prefixes.h"
#include "engine/scheduler/sequence.h"

namespace rekindle {

// The requests that have been accepted and are not running. A request counts towards the queue's
// size from Enter() on, but can be admitted only after MakeReady(), which follows its lookup in the
// store. Prefetches are never in the queue. Not thread-safe.
//
// Every step reads the whole queue, which may hold thousands of requests. What it reads is
// therefore copied into two compact arrays, and the requests themselves are seldom touched.
class WaitQueue {
 public:
  struct Entry {
    Sequence* sequence = nullptr;
    const TenantState* tenant = nullptr;
  };

  explicit WaitQueue(int max_waiting) : max_waiting_(max_waiting), tenant_limit_(max_waiting) {}

  // Adds a request that has arrived or has been preempted.
  void Enter(const Sequence& sequence);
  // Inserts a request into ready(), at the place that its rank gives it. Enter() must come first.
  void MakeReady(Sequence& sequence);
  // Removes a request that Enter() added, whether or not it is ready.
  void Leave(const Sequence& sequence);

  int size() const { return static_cast<int>(needs_.size()); }
  // The requests that can be admitted, by Sequence::order().
  std::span<const Entry> ready() const { return ready_; }
  // Returns the index in ready(), from `first` on, of the first request of the tenant that has the
  // smallest share of the engine. Requests that should wait for a prefix are left out. Call
  // TenantShares::UpdateShares() first.
  std::optional<size_t> NextInTurn(size_t first, const PendingPrefixes& pending) const;

  // Records whether the last plan stopped admitting before it reached the end of ready().
  void set_blocked(bool blocked) { blocked_ = blocked; }
  // Whether `max_waiting` requests are waiting. Unless the queue is blocked, those that are about
  // to take the free slots do not count.
  bool IsFull(int free_slots) const { return size() >= max_waiting_ + (blocked_ ? 0 : free_slots); }
  // A full queue still takes a request that was accepted before, or whose tenant has less than an
  // equal share of the queue.
  bool HasRoomFor(const GenerateRequest& request, int free_slots) const {
    return !IsFull(free_slots) || request.was_accepted || tenant_limit_.Admits(request.tenant);
  }

  // A request that was preempted in mid-answer will be first in line once its lookup has ended.
  // Until then the queue is paused, so that a newer request does not take its room.
  void PauseFor(RequestId id) { paused_for_.push_back(id); }
  void EndPauseFor(RequestId id) { std::erase(paused_for_, id); }
  bool is_paused() const { return !paused_for_.empty(); }

  // Adds to `load` the blocks and the prefill time that the requests will need. `load` must come
  // from RunningSet::Rates().
  void AddNeedsTo(EngineLoad& load) const;
  // Checks that the queue has `expected` requests, and that its copies of their sizes are current.
  Status Audit(int64_t expected) const;

 private:
  struct Needs {
    RequestId id = 0;
    int tokens = 0;
    int max_output_tokens = 0;
    StepWork prefill;
  };

  static Needs NeedsOf(const Sequence& sequence);
  // Returns the index in `needs_` at which the request is, or belongs.
  ptrdiff_t IndexOf(RequestId id) const;

  const int max_waiting_;
  FairShare tenant_limit_;
  std::vector<Needs> needs_;  // One for each request, sorted by id.
  std::vector<Entry> ready_;
  std::vector<RequestId> paused_for_;
  bool blocked_ = false;
};

}  // namespace rekindle
