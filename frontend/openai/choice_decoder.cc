#include "frontend/openai/choice_decoder.h"

#include <algorithm>
#include <span>
#include <utility>

namespace rekindle::openai {

ChoiceDecoder::ChoiceDecoder(const CompletionRequest& request, size_t index,
                             const Tokenizer& tokenizer)
    : request_(&request),
      prompt_(&request.prompt_of(index)),
      tokenizer_(&tokenizer),
      detokenizer_(tokenizer, request.skip_special_tokens,
                   request.kind == CompletionKind::kText ? std::span(prompt_->tokens)
                                                         : std::span<const Token>()),
      stop_strings_(request.stop_strings, request.include_stop),
      parser_(request.syntax, /*constrained=*/request.grammar != nullptr) {}

ChoiceDelta ChoiceDecoder::Push(SampledToken token) {
  ChoiceDelta delta = NewDelta();
  ++token_count_;
  const bool is_stop = std::ranges::count(request_->sampling.stop_tokens, token.token) > 0;
  if (!is_stop || request_->include_stop) {
    AddText(TextOf(token.token), delta);
    if (request_->sampling.top_logprobs) delta.scored = std::move(token);
  }
  if (is_stop || stop_strings_.stopped()) End(FinishReason::kStop, delta);
  return delta;
}

ChoiceDelta ChoiceDecoder::Finish(FinishReason reason) {
  ChoiceDelta delta = NewDelta();
  End(reason, delta);
  return delta;
}

ChoiceDelta ChoiceDecoder::NewDelta() {
  ChoiceDelta delta;
  delta.first = token_count_ == 0;
  if (delta.first) delta.text = prompt_->echo;
  delta.text_offset = character_count_;
  return delta;
}

// A marker of thinking or of a tool call must reach the parser even if it is a special token, which
// the detokenizer may skip.
std::string ChoiceDecoder::TextOf(Token token) {
  const std::string_view bytes = tokenizer_->Bytes(token);
  if (!tokenizer_->IsSpecial(token) || !parser_.IsMarker(bytes)) return detokenizer_.Push(token);
  return detokenizer_.Flush().append(bytes);
}

void ChoiceDecoder::AddText(const std::string& text, ChoiceDelta& delta) {
  character_count_ += std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  parser_.Push(stop_strings_.Push(text, token_count_ > request_->sampling.min_tokens), delta);
}

void ChoiceDecoder::End(FinishReason reason, ChoiceDelta& delta) {
  if (!stop_strings_.stopped()) AddText(detokenizer_.Flush(), delta);
  parser_.Push(stop_strings_.Flush(), delta);
  parser_.Flush(delta);
  delta.has_called = parser_.call_count() > 0;
  delta.finish = stop_strings_.stopped() ? FinishReason::kStop : reason;
  ended_ = true;
}

}  // namespace rekindle::openai
