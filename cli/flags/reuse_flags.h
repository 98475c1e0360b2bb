// The flags that say what the cache keeps and what it fetches early, for servers and the simulator.
#pragma once

#include <optional>
#include <vector>

#include "cli/flags/flag.h"
#include "engine/prefetch_source.h"
#include "engine/prefix_use.h"

namespace rekindle {

struct ReuseSettings {
  EvictionMode eviction = EvictionMode::kAdaptive;
  std::vector<std::optional<PrefetchSource>> prefetch;  // An empty one is "none".

  PredictionSources predictions() const;
};

std::vector<Flag> ReuseFlags(ReuseSettings& to);

}  // namespace rekindle
