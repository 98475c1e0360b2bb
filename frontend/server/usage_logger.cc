#include "frontend/server/usage_logger.h"

#include <utility>

#include "core/base/clock.h"

namespace rekindle::openai {

UsageLogger::UsageLogger(RequestLogEntry record, absl::Time arrival, std::vector<int> prompt_tokens,
                         int n, std::shared_ptr<RequestLog> log)
    : arrival_(arrival),
      prompt_tokens_(std::move(prompt_tokens)),
      n_(n),
      log_(std::move(log)),
      record_(std::move(record)),
      choices_(prompt_tokens_.size() * n) {}

UsageLogger::~UsageLogger() {
  Flush();
  if (log_ == nullptr || record_.status == 0) return;
  for (const ChoiceAccount& choice : choices_) record_.work.AddSpending(choice.usage);
  log_->Write(record_);
}

void UsageLogger::Observe(size_t choice, const GenerateEvent& event) {
  const std::lock_guard lock(mutex_);
  if (const auto* token = std::get_if<SampledToken>(&event)) {
    choices_[choice].usage = token->usage;
    CountPrompt(choice, /*is_whole=*/true);
    if (!record_.ttft) record_.ttft = MonotonicNow() - arrival_;
  } else if (const auto* accepted = std::get_if<Accepted>(&event)) {
    choices_[choice].counter = accepted->counter;
    record_.engines.insert(accepted->engine);
  } else if (const auto* finished = std::get_if<Finished>(&event)) {
    choices_[choice].usage = finished->usage;
    CountPrompt(choice, /*is_whole=*/finished->reason != FinishReason::kCancelled);
    record_.engines.insert(finished->engine);
  }
  record_.engines.erase("");
}

void UsageLogger::CountPrompt(size_t choice, bool is_whole) {
  ChoiceAccount& account = choices_[choice];
  if (choice % n_ != 0 || std::exchange(account.has_counted_prompt, true)) return;
  Usage usage = account.usage;
  const int cached = usage.total_cached_tokens();
  if (is_whole) usage.computed_tokens = prompt_tokens_[choice / n_] - cached;
  record_.prompt_tokens += cached + usage.computed_tokens;
  record_.cached_tokens += cached;
  record_.work.computed_tokens += usage.computed_tokens;
  for (const Tier tier : kTiers) record_.work.cached_tokens[tier] += usage.cached_tokens[tier];
  if (account.counter == nullptr) return;
  account.counter->CountPrompt(record_.tenant, usage);
  account.counter->Flush();
}

void UsageLogger::CountOutput(size_t choice) {
  const std::lock_guard lock(mutex_);
  ++record_.output_tokens;
  if (const auto& counter = choices_[choice].counter) counter->CountOutput(record_.tenant, 1);
}

RequestLogEntry UsageLogger::Settle(int status) {
  const std::lock_guard lock(mutex_);
  Flush();
  record_.status = status;
  record_.duration = MonotonicNow() - arrival_;
  return record_;
}

void UsageLogger::Flush() {
  for (const ChoiceAccount& choice : choices_) {
    if (choice.counter != nullptr) choice.counter->Flush();
  }
}

}  // namespace rekindle::openai
