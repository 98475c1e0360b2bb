#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string_view>

namespace rekindle {

// Why blocks are fetched before a request needs them, the most certain reason first. kQueue is for
// a request that waits in an engine's queue, and kApi for a call to /v1/cache/prefetch. The other
// four are the cache's own predictions, which PrefetchPredictor describes.
enum class PrefetchSource : uint8_t { kQueue, kApi, kRhythm, kToolCall, kFollows, kSimilar };
inline constexpr std::array kPrefetchSources = {PrefetchSource::kQueue,   PrefetchSource::kApi,
                                                PrefetchSource::kRhythm,  PrefetchSource::kToolCall,
                                                PrefetchSource::kFollows, PrefetchSource::kSimilar};

// Returns the name that flags and metrics use for `source`.
constexpr std::string_view PrefetchSourceName(PrefetchSource source) {
  return std::array{
      "queue", "api", "rhythm", "tool-call", "follows", "similar"}[static_cast<size_t>(source)];
}

// The predictions that are turned on.
using PredictionSources = std::set<PrefetchSource>;

}  // namespace rekindle
