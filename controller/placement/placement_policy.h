#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "controller/directory/block_directory.h"
#include "core/cost_model.h"

namespace rekindle {

// An engine that could take a request.
struct Candidate {
  EngineAddress address;
  const EngineLoad* load = nullptr;      // This includes the placer's reservations.
  const EngineLoad* reported = nullptr;  // This is the load as the engine reported it.
  RequestDemand demand;
  RequestCost cost;
};

// Picks one of the engines whose costs the placer has estimated. A policy is called by one placer,
// and need not be thread-safe.
class PlacementPolicy {
 public:
  virtual ~PlacementPolicy() = default;

  // Returns whether a candidate's cached prefix should include what its node could get from the
  // shared volume or from a peer.
  virtual bool CountsRemoteTiers() const { return true; }

  // Returns an index into `candidates`, which is not empty, for the prompt that has `keys`.
  // `chance` is a pseudo-random number, which differs between controllers.
  virtual size_t Choose(std::span<const BlockKey> keys, std::span<const Candidate> candidates,
                        uint64_t chance) = 0;
};

// Picks the cheapest engine, preferring those that have room in their queues. All controllers see
// the same reports and would pick the same engine. So the policy draws at random among the engines
// that cost nearly as little as the cheapest, and have as many cached pages as it has in each
// tier.
class LeastCostPolicy final : public PlacementPolicy {
 public:
  size_t Choose(std::span<const BlockKey> keys, std::span<const Candidate> candidates,
                uint64_t chance) override;
};

}  // namespace rekindle
