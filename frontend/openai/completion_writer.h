// The JSON of completions and their chunks. It is written as text, a token at a time, so that no
// response, however long, keeps the server's thread for long.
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
  int cached = 0;  // Of `prompt`.
  int completion = 0;
};

class CompletionWriter {
 public:
  // `request` and `tokenizer` must outlive this.
  CompletionWriter(const CompletionRequest& request, std::string_view id,
                   const Tokenizer& tokenizer);

  // For a stream: server-sent events.
  std::string Event(size_t choice, const ChoiceDelta& delta) const;
  std::string LastEvents(const TokenCounts& counts) const;

  // Otherwise: collects the deltas, and gives the body once all choices have ended.
  void Collect(size_t choice, const ChoiceDelta& delta);
  size_t collected_bytes() const { return collected_bytes_; }
  std::string Body(const TokenCounts& counts) const;

 private:
  // Deltas added up. The lists are JSON values, joined by commas.
  struct Content {
    std::string text;
    std::string reasoning;
    std::optional<FinishReason> finish;
    bool has_called = false;
    std::string calls;
    std::string tokens;  // For chat, whole entries; the lists below are then empty.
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
  std::string head_;  // The members that every chunk repeats.
  std::vector<Content> collected_;
  size_t collected_bytes_ = 0;
};

}  // namespace rekindle::openai
