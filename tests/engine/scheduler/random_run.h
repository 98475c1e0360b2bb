#pragma once

#include <cstdint>

#include "engine/scheduler/scheduler_options.h"

namespace rekindle {

// What random runs have come across, so that a test can check that they were hard enough.
struct RandomRunTotals {
  int64_t preemptions = 0;
  int64_t failed_resumes = 0;
  int64_t cached_tokens = 0;
};

// Runs a random mix of shared prefixes, later turns, prefetches, cancellations and lost pages on a
// small pool, and ends the operations in a random order. Every request must end, and be right.
// Prompts have fewer than 6 * `scale` blocks.
void RunAtRandom(SchedulerOptions options, uint32_t seed, RandomRunTotals& totals, int scale = 1);

}  // namespace rekindle
