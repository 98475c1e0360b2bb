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

// What one token adds to a choice, or what the end of the choice adds.
struct ChoiceDelta : ParsedOutput {
  bool first = false;
  // The token and its log-probabilities, if the request asked for them.
  std::optional<SampledToken> scored;
  size_t text_offset = 0;  // The number of characters that were generated before `scored`.
  std::optional<FinishReason> finish;  // The last delta has kStop or kLength here.
  bool has_called = false;             // In the last delta, whether the choice has called a tool.
};

// Turns the tokens of one choice into text, reasoning and tool calls, and ends the choice at a stop
// token or stop string. Streamed and unstreamed responses are built from the same deltas, so their
// text is the same. Not thread-safe.
class ChoiceDecoder {
 public:
  // `request` and `tokenizer` must outlive this object.
  ChoiceDecoder(const CompletionRequest& request, size_t index, const Tokenizer& tokenizer);

  // Do not call these once ended() is true.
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
