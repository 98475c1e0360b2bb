// Estimates what a request costs on an engine, in seconds. The controller chooses an engine by this
// cost, and that engine orders its queue by it. docs/understand/architecture.md explains it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/report.h"
#include "core/tier.h"
#include "core/token.h"

namespace rekindle {

// A request's size, and how much of its prefix is cached from one engine's point of view.
struct RequestDemand {
  int tokens = 0;             // The prompt's tokens, plus any output that is being resumed.
  int max_output_tokens = 0;  // The most tokens that it may still generate.
  // The blocks before its resume point, each counted in the nearest tier that has it. A model
  // without a full group counts them all in the farthest tier that its checkpoint comes from.
  PerTier<int> held_blocks;

  // The rest is zero for a plain model.
  // The pages of the resume point's checkpoint, each counted in the nearest tier that has it.
  PerTier<int> checkpoint_pages{};
  // The latest resume point that needs nothing from below the host tier.
  int near_point = 0;

  int resume_point() const {
    int blocks = 0;
    for (const int in_tier : held_blocks.values) blocks += in_tier;
    return blocks;
  }
  // Returns the pages that resuming takes from `tier`.
  int64_t PagesIn(Tier tier, const CacheShape& shape) const {
    return int64_t{held_blocks[tier]} * shape.full_pages + checkpoint_pages[tier];
  }
};

struct RequestCost {
  double wait_s = 0;          // Waiting for the prefill that is queued on the engine.
  double transfer_s = 0;      // Loading the cached prefix to the device.
  double compute_s = 0;       // Prefilling the rest.
  double memory_s = 0;        // Waiting for KV blocks, holding them, and restoring what they evict.
  double interference_s = 0;  // The delay that the request causes to others.

  double total_s() const { return wait_s + transfer_s + compute_s + memory_s + interference_s; }
};

// `links` describes the links below the host tier. The link from the host to the device is
// `engine.host_link`.
RequestCost EstimateCost(const RequestDemand& demand, const EngineLoad& engine,
                         const PerTier<Link>& links);

// Returns how many cached blocks below the host tier should be recomputed instead of loaded. They
// are the first of those blocks, and the engine computes them while the rest load.
//
// Loading costs no device time, so the result is the fewest blocks, possibly none, for which the
// load is quick enough. A load is quick enough if it and the prefill of the uncached tokens
// together take at most half the TTFT target. It is also quick enough if it ends by the time that
// the engine has computed its backlog and the recomputed blocks.
//
// A model that is not plain can only compute onwards from a resume point, so it loads all or
// nothing from below the host tier. The result is then 0, or the blocks between `near_point` and
// the resume point if computing those ends sooner than a load that is not quick enough.
int BlocksToRecompute(const RequestDemand& demand, const EngineLoad& engine,
                      const PerTier<Link>& links);

inline int ExpectedOutputTokens(const RequestDemand& demand, const EngineLoad& engine) {
  return std::min(demand.max_output_tokens, static_cast<int>(engine.expected_output_tokens));
}

// Returns how many pages the request is expected to hold when it ends.
inline int ExpectedBlocks(const RequestDemand& demand, const EngineLoad& engine) {
  const int tokens = demand.tokens + ExpectedOutputTokens(demand, engine);
  const int64_t pages = engine.shape.is_plain()
                            ? BlocksFor(tokens, engine.block_tokens)
                            : PagesInUse(engine.shape, tokens, engine.block_tokens);
  return static_cast<int>(std::min<int64_t>(engine.blocks, pages));
}

}  // namespace rekindle
