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
  // The cached blocks of its prefix, each counted in the nearest tier that has it.
  PerTier<int> held_blocks;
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
int BlocksToRecompute(const RequestDemand& demand, const EngineLoad& engine,
                      const PerTier<Link>& links);

inline int ExpectedOutputTokens(const RequestDemand& demand, const EngineLoad& engine) {
  return std::min(demand.max_output_tokens, static_cast<int>(engine.expected_output_tokens));
}

// Returns how many blocks the request is expected to hold when it ends.
inline int ExpectedBlocks(const RequestDemand& demand, const EngineLoad& engine) {
  const int tokens = demand.tokens + ExpectedOutputTokens(demand, engine);
  return std::min(engine.blocks, BlocksFor(tokens, engine.block_tokens));
}

}  // namespace rekindle
