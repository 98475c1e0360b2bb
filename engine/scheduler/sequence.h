#pragma once

#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "absl/time/time.h"
#include "core/cost_model.h"
#include "core/generator.h"
#include "engine/scheduler/engine_job.h"
#include "engine/scheduler/policies.h"

namespace rekindle {

// A request that generates tokens, from its arrival to its end.
struct Sequence : EngineJob {
  // Whether its stored blocks were prefetched to the host tier while it waited in the queue.
  enum class QueuePrefetch : uint8_t { kUndecided, kDeclined, kSent };

  int size() const { return static_cast<int>(tokens.size()); }
  std::span<const Token> output() const { return std::span(tokens).subspan(request.prompt.size()); }
  // Describes the request to the cost model. `cached` says what the tiers hold of its prefix.
  RequestDemand DemandWith(RequestDemand cached = {}) const {
    cached.tokens = size();
    cached.max_output_tokens = max_size - size();
    return cached;
  }

  // Call this after changing `cost`.
  void UpdateRank(const QueuePolicy& policy) { rank = policy.Rank(cost, arrival, priority); }
  // The request with the lowest order is admitted and prefilled first. One whose answer has begun,
  // and that was then preempted or moved here from another engine, goes before all those that have
  // produced nothing.
  std::tuple<bool, double, RequestId> order() const { return {output().empty(), rank, id}; }

  // A request with a constraint cannot sample its next token until it has the mask for that token.
  bool may_sample() const { return request.constraint == nullptr || !mask.empty(); }
  // Whether the next step could compute one token of its answer, if there is a page for it.
  bool CanDecode() const;
  // Whether the next step may go on with it, so that it should have the pages for that.
  bool MayGoOn() const { return !kv.decoding() || CanDecode(); }

  GenerateRequest request;
  std::vector<Token> tokens;  // The prompt, then the output.
  int max_size = 0;           // It ends on reaching this many tokens.
  absl::Time arrival;
  RequestCost cost{};  // The estimate for the work that is left before its next token.
  double rank = 0;
  bool was_preempted = false;
  QueuePrefetch queue_prefetch = QueuePrefetch::kUndecided;

  int64_t last_step = 0;  // The number of the latest step that has a slice of it.
  int sample_index = 0;   // Where its latest token is, or will be, in that step's results.

  std::vector<uint32_t> mask{};  // The tokens that its constraint allows next. Empty until known.
  bool awaits_mask = false;      // Whether the driver is computing that mask.
};

inline bool GoesBefore(const Sequence* a, const Sequence* b) { return a->order() < b->order(); }

}  // namespace rekindle
