// What a request costs on an engine, in seconds. The controller chooses an engine by it, and that
// engine orders its queue by it. docs/architecture.md explains the terms.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/report.h"
#include "core/tier.h"
#include "core/token.h"

namespace rekindle {

// A request, as one engine would find it.
struct RequestDemand {
  int tokens = 0;             // Known so far: the prompt, and any output being resumed.
  int max_output_tokens = 0;  // Still allowed.
  PerTier<int> held_blocks;   // Of its prefix, each counted in the nearest tier that has it.
};

struct RequestCost {
  double wait_s = 0;
  double transfer_s = 0;
  double compute_s = 0;
  double memory_s = 0;
  double interference_s = 0;

  double total_s() const { return wait_s + transfer_s + compute_s + memory_s + interference_s; }
};

// In all of these, `links` are those below the host tier; the engine knows the one above.
RequestCost EstimateCost(const RequestDemand& demand, const EngineLoad& engine,
                         const PerTier<Link>& links);

// How many of the blocks below the host tier, from the front, to compute while the rest load. None
// if loading all and computing the prompt's end take under half the TTFT target, since loading
// costs no device time; else just enough to meet that time, or to make both ends meet.
int BlocksToRecompute(const RequestDemand& demand, const EngineLoad& engine,
                      const PerTier<Link>& links);

inline int ExpectedOutputTokens(const RequestDemand& demand, const EngineLoad& engine) {
  return std::min(demand.max_output_tokens, static_cast<int>(engine.expected_output_tokens));
}

// The blocks that a request is expected to hold when it ends.
inline int ExpectedBlocks(const RequestDemand& demand, const EngineLoad& engine) {
  return std::min(engine.blocks, BlocksFor(demand.tokens + ExpectedOutputTokens(demand, engine)));
}

}  // namespace rekindle
