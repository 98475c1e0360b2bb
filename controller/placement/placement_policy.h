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
  const EngineLoad* load = nullptr;      // With the placements that no report shows yet.
  const EngineLoad* reported = nullptr;  // Without them.
  RequestDemand demand;
  RequestCost cost;
};

class PlacementPolicy {
 public:
  virtual ~PlacementPolicy() = default;

  // Whether candidates count what their node could get from the shared volume or from a peer.
  virtual bool CountsRemoteTiers() const { return true; }

  // An index into `candidates`, which is not empty, for the prompt that has `keys`. `chance` is as
  // good as random, and differs between controllers.
  virtual size_t Choose(std::span<const BlockKey> keys, std::span<const Candidate> candidates,
                        uint64_t chance) = 0;
};

// The cheapest engine that has room in its queue. Controllers see the same reports, and would all
// agree on it; so any that is as warm and nearly as cheap is as likely to be taken.
class LeastCostPolicy final : public PlacementPolicy {
 public:
  size_t Choose(std::span<const BlockKey> keys, std::span<const Candidate> candidates,
                uint64_t chance) override;
};

}  // namespace rekindle
