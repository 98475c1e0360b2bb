#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/generator.h"
#include "frontend/server/request_log.h"

namespace rekindle {

// The one place where a request's tokens are counted, so that its `usage`, its line in the request
// log and the agents' metrics agree. A prompt counts once, as its first choice found it.
//
// It writes the line when it is destroyed. Each choice's sink holds it, so that is after the
// engines' last events, even for a client that left long before. Thread-safe.
class UsageLogger {
 public:
  // `record` has the request's id, tenant and labels. `log` may be null. Each of the prompts, which
  // have `prompt_tokens`, has `n` choices in a row.
  UsageLogger(RequestLogEntry entry, absl::Time arrival, std::vector<int> prompt_tokens, int n,
              std::shared_ptr<RequestLog> log);
  ~UsageLogger();

  // Takes every event of the choice, in order.
  void Observe(size_t choice, const GenerateEvent& event);
  // Counts a token that has become part of the answer.
  void CountOutput(size_t choice);
  // Returns what has been counted so far. Without this call, nothing is logged.
  RequestLogEntry Finish(int status);

 private:
  struct ChoiceUsage {
    std::shared_ptr<TokenCounter> counter;  // May be null.
    Usage usage;
    bool has_counted_prompt = false;
  };

  // The prompt is whole unless the choice was cancelled before its first token.
  void CountPrompt(size_t choice, bool is_whole);
  void Flush();

  const absl::Time arrival_;
  const std::vector<int> prompt_tokens_;
  const int n_;
  const std::shared_ptr<RequestLog> log_;
  std::mutex mutex_;
  RequestLogEntry entry_;
  std::vector<ChoiceUsage> choices_;
};

}  // namespace rekindle
