#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/generator.h"
#include "frontend/server/request_log.h"

namespace rekindle {

// Counts the tokens of one request, and writes its line in the request log. Tokens are counted only
// here, so that the response's `usage`, the request log and the agents' metrics agree. A prompt is
// counted once, with the cache hits of its first choice.
//
// The line is written by the destructor. The event sink of each choice shares ownership of this
// object, so the line includes the engines' last events even if the client left long before.
// Thread-safe.
class UsageLogger {
 public:
  // `entry` must have the request's id, tenant and labels. `prompt_tokens` has the length of each
  // prompt, and choice i belongs to prompt i / `n`. `log` may be null.
  UsageLogger(RequestLogEntry entry, absl::Time arrival, std::vector<int> prompt_tokens, int n,
              std::shared_ptr<RequestLog> log);
  ~UsageLogger();

  // Call this with every event of the choice, in order.
  void Observe(size_t choice, const GenerateEvent& event);
  // Counts a token that has become part of the answer.
  void CountOutput(size_t choice);
  // Sets the request's HTTP status, and returns what has been counted so far. If this is never
  // called, no line is logged.
  RequestLogEntry Finish(int status);

 private:
  struct ChoiceUsage {
    // The token metrics of the agent that has the choice. It may be null.
    std::shared_ptr<TokenCounter> counter;
    Usage usage;
    bool has_counted_prompt = false;
  };

  // `is_whole` is false if the choice was cancelled before its first token. Only the part of the
  // prompt that was processed is counted then.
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
