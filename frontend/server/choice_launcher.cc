#include "frontend/server/choice_launcher.h"

#include <algorithm>
#include <utility>

#include "core/token.h"

namespace rekindle {
namespace {

// The most prompt tokens that may await an engine's reply. Each choice's prompt is copied, hashed
// and sent. This many tokens at a time neither stall the thread that serves other clients nor fill
// the connection to an agent.
constexpr int64_t kMaxUnansweredTokens = 1 << 17;
// The most prompt tokens of the choices in progress. Each choice keeps a copy of its prompt until
// it ends, so this bounds the memory of a long prompt with many choices. It costs no throughput: a
// step that reads this much KV gains nothing from a larger batch.
constexpr int kMaxTokensInProgress = 1 << 21;

}  // namespace

ChoiceLauncher::ChoiceLauncher(std::vector<int> prompt_tokens, int n)
    : prompt_tokens_(std::move(prompt_tokens)),
      n_(n),
      siblings_ready_(prompt_tokens_.size()),
      size_limit_(kMaxTokensInProgress / std::max(std::ranges::max(prompt_tokens_), 1)),
      room_(size_limit_) {
  for (size_t prompt = 0; prompt < prompt_tokens_.size(); ++prompt) {
    ready_.insert(prompt * n_);
    // A prompt's other choices wait for its first, so that they find its blocks in the cache. A
    // prompt shorter than a block has nothing to share.
    if (prompt_tokens_[prompt] < kBlockTokens) OnPromptComputed(prompt * n_);
  }
}

std::optional<ChoiceLauncher::Launch> ChoiceLauncher::Next() {
  if (ready_.empty() || unanswered_tokens_ >= kMaxUnansweredTokens) return std::nullopt;
  if (has_been_refused_ && accepted_ == 0) return std::nullopt;
  if (in_progress_ >= std::max<size_t>(std::min(room_, size_limit_), 1)) return std::nullopt;
  const size_t choice = ready_.extract(ready_.begin()).value();
  unanswered_tokens_ += prompt_tokens_[choice / n_];
  last_took_over_ = accepted_ > 0 && in_progress_ == 0;
  ++in_progress_;
  return Launch{choice, last_took_over_};
}

void ChoiceLauncher::OnAccepted(size_t choice) {
  unanswered_tokens_ -= prompt_tokens_[choice / n_];
  ++accepted_;
}

void ChoiceLauncher::OnPromptComputed(size_t choice) {
  if (choice % n_ != 0 || siblings_ready_[choice / n_]) return;
  siblings_ready_[choice / n_] = true;
  for (size_t i = 1; i < n_; ++i) ready_.insert(choice + i);
}

// The estimate of the room is raised by one, so that the next launches test whether the engines
// have gained room in the meantime.
void ChoiceLauncher::OnEnded() {
  --in_progress_;
  ++room_;
}

bool ChoiceLauncher::OnRefused(size_t choice) {
  unanswered_tokens_ -= prompt_tokens_[choice / n_];
  ready_.insert(choice);
  has_been_refused_ = true;
  room_ = --in_progress_;
  return in_progress_ > 0 || (accepted_ > 0 && !last_took_over_);
}

}  // namespace rekindle
