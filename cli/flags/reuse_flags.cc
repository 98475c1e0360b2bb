#include "cli/flags/reuse_flags.h"

#include <string>

namespace rekindle {

PredictionSources ReuseSettings::predictions() const {
  if (prefetch.empty()) return {PrefetchSource::kRhythm, PrefetchSource::kFollows};
  PredictionSources chosen;
  for (const std::optional<PrefetchSource>& source : prefetch) {
    if (source) chosen.insert(*source);
  }
  return chosen;
}

std::vector<Flag> ReuseFlags(ReuseSettings& to) {
  using enum PrefetchSource;
  std::vector<std::pair<std::string, std::optional<PrefetchSource>>> sources;
  for (const PrefetchSource source : {kRhythm, kToolCall, kFollows, kSimilar}) {
    sources.emplace_back(PrefetchSourceName(source), source);
  }
  sources.emplace_back("none", std::nullopt);
  return {
      {"eviction", to.eviction,
       ChoiceValue<EvictionMode>(
           {{"adaptive", EvictionMode::kAdaptive}, {"lru", EvictionMode::kLru}}),
       "What the cache keeps"},
      {"prefetch", to.prefetch, ChoiceValue(std::move(sources)),
       "What to predict requests by; repeatable [rhythm, follows]"},
  };
}

}  // namespace rekindle
