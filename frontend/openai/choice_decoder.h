#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "core/generator.h"
#include "frontend/conversation/output_parser.h"
#include "frontend/conversation/stop_strings.h"
#include "frontend/openai/completion_request.h"
#include "frontend/tokenizer/detokenizer.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle::openai {

// What one token, or the end, adds to a choice.
struct ChoiceDelta : ParsedOutput {
  bool first = false;
  std::optional<SampledToken> scored;  // Set if log-probabilities were asked for.
  size_t text_offset = 0;              // Characters generated before `scored`.
  std::optional<FinishReason> finish;  // kStop or kLength.
  bool has_called = false;             // With `finish`: whether the choice called a tool.
};

// Turns the tokens of one choice into text, and decides where it ends. Streamed and unstreamed
// responses are made of the same deltas, so their text is the same.
class ChoiceDecoder {
 public:
  // `request` and `tokenizer` must outlive this.
  ChoiceDecoder(const CompletionRequest& request, size_t index, const Tokenizer& tokenizer);

  // Neither is for a choice that has ended().
  ChoiceDelta Push(SampledToken token);
  ChoiceDelta Finish(FinishReason reason);

  bool ended() const { return ended_; }
  bool hit_stop_string() const { return stop_strings_.stopped(); }
  int token_count() const { return token_count_; }

 private:
  ChoiceDelta NewDelta();
  std::string TextOf(Token token);
  void AddText(const std::string& text, ChoiceDelta& delta);
  void End(FinishReason reason, ChoiceDelta& delta);

  const CompletionRequest* request_;
  const Prompt* prompt_;
  const Tokenizer* tokenizer_;
  Detokenizer detokenizer_;
  StopStrings stop_strings_;
  OutputParser parser_;
  int token_count_ = 0;
  size_t character_count_ = 0;
  bool ended_ = false;
};

}  // namespace rekindle::openai
