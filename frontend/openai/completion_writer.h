#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/openai/choice_decoder.h"
#include "frontend/openai/completion_request.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle::openai {

struct TokenCounts {
  int prompt = 0;
  int cached = 0;  // The part of `prompt` that was found in the cache.
  int completion = 0;
};

// Writes the JSON of a completion, either as server-sent events or as one body. It formats each
// token as it arrives, so that even a long response never occupies the server's thread for long.
// Not thread-safe.
class CompletionWriter {
 public:
  // `request` and `tokenizer` must outlive this object.
  CompletionWriter(const CompletionRequest& request, std::string_view id,
                   const Tokenizer& tokenizer);

  // These return the server-sent events of a streamed response.
  std::string Event(size_t choice, const ChoiceDelta& delta) const;
  std::string LastEvents(const TokenCounts& counts) const;

  // For a response that is not streamed, Collect() takes each delta, and Body() returns the body
  // once all choices have ended.
  void Collect(size_t choice, const ChoiceDelta& delta);
  size_t collected_bytes() const { return collected_bytes_; }
  std::string Body(const TokenCounts& counts) const;

 private:
  // The sum of one or more deltas. `calls` and the fields after it are JSON values joined by
  // commas.
  struct Content {
    std::string text;
    std::string reasoning;
    std::optional<FinishReason> finish;
    bool has_called = false;
    std::string calls;
    // In a chat this holds whole log-probability entries, and the three lists below stay empty.
    std::string tokens;
    std::string logprobs;
    std::string tops;
    std::string offsets;

    size_t size_bytes() const;
  };

  void Add(const ChoiceDelta& delta, Content& content) const;
  std::string LogprobsJson(const Content& content) const;
  std::string ChoiceJson(size_t index, const Content& content, bool with_role) const;
  bool chat() const { return request_->kind == CompletionKind::kChat; }

  const CompletionRequest* request_;
  const Tokenizer* tokenizer_;
  std::string head_;  // The JSON members that every chunk repeats.
  std::vector<Content> collected_;
  size_t collected_bytes_ = 0;
};

}  // namespace rekindle::openai
