#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

namespace rekindle {

// Decides when each choice of a request is sent to an engine. A choice is one of the `n` answers to
// one of the request's prompts.
//
// The request is refused only if no engine accepts any of its choices. Once one has been accepted,
// a choice that finds the queue full waits here until another choice has ended. So a request may
// have more choices than the engines have room for. This class does no I/O, and is not thread-safe.
class ChoiceLauncher {
 public:
  struct Launch {
    size_t choice = 0;
    // This is true if an earlier choice was accepted and none is in progress now. The choice then
    // takes the place of those that have ended, and an engine must admit it even if its queue is
    // full.
    bool was_accepted = false;
  };

  // `prompt_tokens` has the length of each prompt. Choice i belongs to prompt i / `n`.
  ChoiceLauncher(std::vector<int> prompt_tokens, int n);

  // Returns the next choice to launch. If it returns nothing, try again after the next On...()
  // call.
  std::optional<Launch> Next();

  void OnAccepted(size_t choice);
  // Call this when the choice has produced its first token, or has ended without one.
  void OnPromptComputed(size_t choice);
  void OnEnded();
  // Call this when a full queue has refused the choice. Returns false if the whole request must
  // fail.
  bool OnRefused(size_t choice);

  bool has_accepted_all() const { return accepted_ == prompt_tokens_.size() * n_; }
  // Returns whether a choice has been accepted while others have to wait for room.
  bool is_deferring() const {
    return accepted_ > 0 && (has_been_refused_ || accepted_ >= size_limit_);
  }

 private:
  const std::vector<int> prompt_tokens_;
  const size_t n_;
  std::set<size_t> ready_;
  // For each prompt, whether the choices after its first may be launched.
  std::vector<bool> siblings_ready_;
  // The prompt tokens of the launched choices that have been neither accepted nor refused yet.
  int64_t unanswered_tokens_ = 0;
  // The choices that were launched, and were not refused and have not ended.
  size_t in_progress_ = 0;
  // The most choices that may be in progress, given the length of the longest prompt.
  const size_t size_limit_;
  size_t room_;  // An estimate of how many choices the engines have room for.
  size_t accepted_ = 0;
  bool has_been_refused_ = false;
  bool last_took_over_ = false;
};

}  // namespace rekindle
