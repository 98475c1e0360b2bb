#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string_view>

namespace rekindle {

// Why blocks are fetched before a request needs them. The surest is first.
enum class PrefetchSource : uint8_t { kQueue, kApi, kRhythm, kToolCall, kFollows, kSimilar };
inline constexpr std::array kPrefetchSources = {PrefetchSource::kQueue,   PrefetchSource::kApi,
                                                PrefetchSource::kRhythm,  PrefetchSource::kToolCall,
                                                PrefetchSource::kFollows, PrefetchSource::kSimilar};

// As flags and metrics name it.
constexpr std::string_view PrefetchSourceName(PrefetchSource source) {
  return std::array{
      "queue", "api", "rhythm", "tool-call", "follows", "similar"}[static_cast<size_t>(source)];
}

// Those of the last four, the predictions, that are turned on.
using PredictionSources = std::set<PrefetchSource>;

}  // namespace rekindle
