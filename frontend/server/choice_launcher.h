#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

namespace rekindle {

// Decides when each choice of a request goes to an engine. A request is refused only if no engine
// takes any of its choices. After that, a choice that finds a queue full waits here until another
// has ended, so a request may have more choices than the engines have room for. Pure, and not
// thread-safe.
class ChoiceLauncher {
 public:
  struct Launch {
    size_t choice = 0;
    // It takes the place of a choice that has ended, so a full queue must let it in.
    bool takes_over = false;
  };

  // Each of the prompts, which have `prompt_tokens`, has `n` choices in a row.
  ChoiceLauncher(std::vector<int> prompt_tokens, int n);

  // Returns the next choice to launch, or nothing until one of the calls below has been made.
  std::optional<Launch> Next();

  void OnAccepted(size_t choice);
  // The choice has had its first token, or has ended without one.
  void OnPromptComputed(size_t choice);
  void OnEnded();
  // A full queue has refused the choice. Returns false if the request has to fail for that.
  bool OnRefused(size_t choice);

  bool has_accepted_all() const { return accepted_ == prompt_tokens_.size() * n_; }
  // Whether the request has been accepted and some of its choices wait for room.
  bool is_deferring() const {
    return accepted_ > 0 && (has_been_refused_ || accepted_ >= size_limit_);
  }

 private:
  const std::vector<int> prompt_tokens_;
  const size_t n_;
  std::set<size_t> ready_;
  std::vector<bool> siblings_ready_;  // For each prompt, whether its other choices may go.
  int64_t unanswered_tokens_ = 0;     // Of the choices that are neither accepted nor refused yet.
  size_t in_progress_ = 0;            // Launched, and neither refused nor ended.
  const size_t size_limit_;  // The most that may be in progress, by the size of the prompts.
  size_t room_;              // The most that the engines are thought to have room for.
  size_t accepted_ = 0;
  bool has_been_refused_ = false;
  bool last_took_over_ = false;
};

}  // namespace rekindle
