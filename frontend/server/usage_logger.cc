#include "frontend/server/usage_logger.h"

#include <utility>

#include "core/base/clock.h"

namespace rekindle {

UsageLogger::UsageLogger(RequestLogEntry entry, absl::Time arrival, std::vector<int> prompt_tokens,
                         int n, std::shared_ptr<RequestLog> log)
    : arrival_(arrival),
      prompt_tokens_(std::move(prompt_tokens)),
      n_(n),
      log_(std::move(log)),
      entry_(std::move(entry)),
      choices_(prompt_tokens_.size() * n) {}

UsageLogger::~UsageLogger() {
  Flush();
  if (log_ == nullptr || entry_.status == 0) return;
  for (const ChoiceUsage& choice : choices_) entry_.work.AddSpending(choice.usage);
  log_->Write(entry_);
}

void UsageLogger::Observe(size_t choice, const GenerateEvent& event) {
  const std::lock_guard lock(mutex_);
  if (const auto* token = std::get_if<SampledToken>(&event)) {
    choices_[choice].usage = token->usage;
    CountPrompt(choice, /*is_whole=*/true);
    if (!entry_.ttft) entry_.ttft = MonotonicNow() - arrival_;
  } else if (const auto* accepted = std::get_if<Accepted>(&event)) {
    choices_[choice].counter = accepted->counter;
    entry_.engines.insert(accepted->engine);
  } else if (const auto* finished = std::get_if<Finished>(&event)) {
    choices_[choice].usage = finished->usage;
    CountPrompt(choice, /*is_whole=*/finished->reason != FinishReason::kCancelled);
    entry_.engines.insert(finished->engine);
  }
  entry_.engines.erase("");
}

void UsageLogger::CountPrompt(size_t choice, bool is_whole) {
  ChoiceUsage& counted = choices_[choice];
  if (choice % n_ != 0 || std::exchange(counted.has_counted_prompt, true)) return;
  Usage usage = counted.usage;
  const int cached = usage.total_cached_tokens();
  if (is_whole) usage.computed_tokens = prompt_tokens_[choice / n_] - cached;
  entry_.prompt_tokens += cached + usage.computed_tokens;
  entry_.cached_tokens += cached;
  entry_.work.computed_tokens += usage.computed_tokens;
  for (const Tier tier : kTiers) entry_.work.cached_tokens[tier] += usage.cached_tokens[tier];
  if (counted.counter == nullptr) return;
  counted.counter->CountPrompt(entry_.tenant, usage);
  counted.counter->Flush();
}

void UsageLogger::CountOutput(size_t choice) {
  const std::lock_guard lock(mutex_);
  ++entry_.output_tokens;
  if (const auto& counter = choices_[choice].counter) counter->CountOutput(entry_.tenant, 1);
}

RequestLogEntry UsageLogger::Finish(int status) {
  const std::lock_guard lock(mutex_);
  Flush();
  entry_.status = status;
  entry_.duration = MonotonicNow() - arrival_;
  return entry_;
}

void UsageLogger::Flush() {
  for (const ChoiceUsage& choice : choices_) {
    if (choice.counter != nullptr) choice.counter->Flush();
  }
}

}  // namespace rekindle
