#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/token.h"
#include "frontend/tokenizer/authored_text.h"
#include "frontend/tokenizer/control_tokens.h"

namespace rekindle {

namespace tokenizing {
struct Pipeline;
}

// Encodes and decodes text as a model's `tokenizer.json` says, with the same results as Hugging
// Face's `tokenizers`. Immutable, so any number of threads may share one.
class Tokenizer {
 public:
  // A BOS or EOS token, and whether `add_bos_token` or `add_eos_token` in tokenizer_config.json
  // says to add it to each text.
  struct EdgeToken {
    std::string spelling;
    bool is_added = false;
  };

  // An entry of the file's `added_tokens`. The view lives as long as the tokenizer.
  struct AddedToken {
    Token id = 0;
    std::string_view spelling;
    bool special = false;
  };

  // If the file uses a feature that is not implemented, the error names that feature. `bos` and
  // `eos` override the file's post-processor.
  static StatusOr<std::unique_ptr<Tokenizer>> FromJson(
      std::string_view json, const std::optional<EdgeToken>& bos = std::nullopt,
      const std::optional<EdgeToken>& eos = std::nullopt);

  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;
  ~Tokenizer();

  // With `add_special_tokens`, adds the tokens that the file's post-processor asks for, such as
  // BOS. Special tokens that are written in `text` are recognised either way. Invalid UTF-8 is an
  // error.
  StatusOr<std::vector<Token>> Encode(std::string_view text, bool add_special_tokens) const;

  // Like the overload above, except that the spelling of one of `controls` stays plain text unless
  // the authors of all its bytes may write that token.
  StatusOr<std::vector<Token>> Encode(const AuthoredText& prompt, const ControlTokens& controls,
                                      bool add_special_tokens) const;

  // The result is always valid UTF-8. Ids that belong to no token are skipped.
  std::string Decode(std::span<const Token> tokens, bool skip_special) const;

  // Returns one more than the largest id, counting added tokens. A model's vocabulary may be
  // larger.
  int size() const;

  // Returns the token that the file spells as `text`, such as "<|im_end|>", "Ġthe" or "<0x0A>".
  std::optional<Token> Find(std::string_view text) const;

  // Returns the bytes that `token` adds in the middle of a text, which may be only part of a
  // character. They are empty if no token has that id. The view lives as long as the tokenizer.
  std::string_view Bytes(Token token) const;

  // Returns whether decoding with `skip_special` leaves `token` out.
  bool IsSpecial(Token token) const;

  std::vector<AddedToken> AddedTokens() const;

 private:
  friend class Detokenizer;

  explicit Tokenizer(std::unique_ptr<const tokenizing::Pipeline> pipeline);

  std::unique_ptr<const tokenizing::Pipeline> pipeline_;
};

}  // namespace rekindle
