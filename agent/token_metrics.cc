#include "agent/token_metrics.h"

#include <utility>

namespace rekindle {

TokenMetrics::TokenMetrics(Metrics metrics) : metrics_(std::move(metrics)) {
  for (const Tier tier : kTiers) {
    saved_seconds_[tier] =
        &metrics_.Counter("rekindle_prefill_saved_seconds_total",
                          "The time that computing a tier's hits would have taken.",
                          {{"tier", std::string(TierName(tier))}});
  }
  Declare(std::string(kDefaultTenant));
}

TokenMetrics::TenantSeries TokenMetrics::SeriesOf(const std::string& tenant) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = tenants_.try_emplace(tenant);
  TenantSeries& series = entry->second;
  if (!is_new) return series;
  const auto prompt_tokens = [&](std::string_view source) {
    return &metrics_.Counter("rekindle_prompt_tokens_total",
                             "Prompt tokens, by where their KV came from.",
                             {{"tenant", tenant}, {"source", std::string(source)}});
  };
  series.output =
      &metrics_.Counter("rekindle_output_tokens_total", "Tokens in answers.", {{"tenant", tenant}});
  series.computed = prompt_tokens("computed");
  for (const Tier tier : kTiers) series.cached[tier] = prompt_tokens(TierName(tier));
  return series;
}

void TokenMetrics::SetStepTime(const StepTimeModel& step_time) {
  const std::lock_guard lock(mutex_);
  step_time_ = step_time;
}

void TokenMetrics::CountPrompt(const std::string& tenant, const Usage& usage) {
  const TenantSeries series = SeriesOf(tenant);
  series.computed->Increment(usage.computed_tokens);
  const int hits = usage.total_cached_tokens();
  if (hits == 0) return;
  const std::lock_guard lock(mutex_);
  const double saved_s_per_token = step_time_.SliceSeconds(0, hits) / hits;
  for (const Tier tier : kTiers) {
    series.cached[tier]->Increment(usage.cached_tokens[tier]);
    saved_seconds_[tier]->Increment(usage.cached_tokens[tier] * saved_s_per_token);
  }
}

void TokenMetrics::CountOutput(const std::string& tenant, int64_t tokens) {
  SeriesOf(tenant).output->Increment(static_cast<double>(tokens));
}

}  // namespace rekindle
