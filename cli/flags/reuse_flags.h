// The flags that choose the cache's eviction policy and its prefetching. The servers and the
// simulator share them.
#pragma once

#include <optional>
#include <vector>

#include "cli/flags/flag.h"
#include "engine/prefetch_source.h"
#include "engine/prefix_use.h"

namespace rekindle {

struct ReuseSettings {
  EvictionMode eviction = EvictionMode::kAdaptive;
  // An entry without a value stands for "none".
  std::vector<std::optional<PrefetchSource>> prefetch;

  PredictionSources predictions() const;
};

std::vector<Flag> ReuseFlags(ReuseSettings& to);

}  // namespace rekindle
