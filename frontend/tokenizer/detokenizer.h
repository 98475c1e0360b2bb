#pragma once

#include <span>
#include <string>

#include "core/token.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {

// Turns tokens into text as they are generated. Every piece that it returns is valid UTF-8. With no
// `preceding` tokens, the pieces add up to the result of Tokenizer::Decode(). Not thread-safe.
class Detokenizer {
 public:
  // `preceding` holds the tokens that the new ones continue; their text is never returned.
  // SentencePiece-style tokenizers drop the space that starts a text. So pass a completion's prompt
  // to keep that space, and pass nothing for a chat answer, which stands alone. `tokenizer` must
  // outlive this object.
  Detokenizer(const Tokenizer& tokenizer, bool skip_special, std::span<const Token> preceding = {});

  // Returns the text that `token` completes, which is empty while a character is unfinished.
  std::string Push(Token token);

  // Ends the text. Returns what was held back, with U+FFFD for an unfinished character.
  std::string Flush();

 private:
  // Takes the text out of `held_`, leaving an unfinished character there unless `at_end`.
  std::string Release(bool at_end);

  const Tokenizer* tokenizer_;
  bool skip_special_;
  int spaces_to_drop_;
  bool started_ = false;
  std::string held_;
};

}  // namespace rekindle
