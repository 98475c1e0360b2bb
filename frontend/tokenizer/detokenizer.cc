#include "frontend/tokenizer/detokenizer.h"

#include <algorithm>
#include <string_view>

#include "frontend/tokenizer/pipeline.h"
#include "frontend/tokenizer/unicode.h"

namespace rekindle {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, bool skip_special,
                         std::span<const Token> preceding)
    : tokenizer_(&tokenizer),
      skip_special_(skip_special),
      spaces_to_drop_(tokenizer.pipeline_->decoder.leading_spaces_dropped) {
  for (const Token token : preceding) Push(token);
}

std::string Detokenizer::Push(Token token) {
  const std::string_view bytes = tokenizer_->Bytes(token);
  if (bytes.empty() || (skip_special_ && tokenizer_->IsSpecial(token))) return {};
  if (started_) {
    held_ += bytes;
  } else {
    const auto& pipeline = *tokenizer_->pipeline_;
    held_ += pipeline.decoder.Bytes(pipeline.Spelling(token), /*first=*/true);
    started_ = true;
  }
  while (spaces_to_drop_ > 0 && held_.starts_with(' ')) {
    held_.erase(0, 1);
    --spaces_to_drop_;
  }
  if (!held_.empty()) spaces_to_drop_ = 0;
  return Release(/*at_end=*/false);
}

std::string Detokenizer::Flush() { return Release(/*at_end=*/true); }

std::string Detokenizer::Release(bool at_end) {
  std::string text;
  std::string_view rest = held_;
  while (true) {
    const size_t valid = tokenizing::ValidUtf8Size(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty()) break;
    const size_t unfinished = tokenizing::UnfinishedCharSize(rest);
    if (unfinished == rest.size() && !at_end) break;
    // The ByteFallback decoder writes one U+FFFD for each invalid byte, while ByteLevel writes one
    // for each broken character.
    text += "\uFFFD";
    rest.remove_prefix(
        tokenizer_->pipeline_->decoder.byte_fallback ? 1 : std::max<size_t>(unfinished, 1));
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

}  // namespace rekindle
