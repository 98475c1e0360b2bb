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

// A model's `tokenizer.json`, giving the same tokens and text as Hugging Face's `tokenizers`.
// Immutable, so any number of threads may share one.
class Tokenizer {
 public:
  // What `add_bos_token` or `add_eos_token` in tokenizer_config.json says of its token.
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

  // Whatever the file asks for that we lack is refused by name; see docs/tokenizer.md. `bos` and
  // `eos` override the file's post-processor.
  static StatusOr<std::unique_ptr<Tokenizer>> FromJson(
      std::string_view json, const std::optional<EdgeToken>& bos = std::nullopt,
      const std::optional<EdgeToken>& eos = std::nullopt);

  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;
  ~Tokenizer();

  // `add_special_tokens` adds what the file's post-processor does, such as BOS. Special tokens
  // written in `text` are recognised either way. Invalid UTF-8 is an error.
  StatusOr<std::vector<Token>> Encode(std::string_view text, bool add_special_tokens) const;

  // The same, except that a spelling of one of `controls` is plain text unless the authors of all
  // its bytes may write that token.
  StatusOr<std::vector<Token>> Encode(const AuthoredText& prompt, const ControlTokens& controls,
                                      bool add_special_tokens) const;

  // Always valid UTF-8. Ids that name no token give nothing.
  std::string Decode(std::span<const Token> tokens, bool skip_special) const;

  // One more than the largest id, added tokens included. A model's vocabulary may be larger.
  int size() const;

  // The token spelled `text` in the file, such as "<|im_end|>", "Ġthe" or "<0x0A>".
  std::optional<Token> Find(std::string_view text) const;

  // What `token` adds in the middle of a text, which may be part of a character. Empty for an id
  // that names no token. The view lives as long as the tokenizer.
  std::string_view Bytes(Token token) const;

  // Whether `skip_special` leaves `token` out.
  bool IsSpecial(Token token) const;

  std::vector<AddedToken> AddedTokens() const;

 private:
  friend class Detokenizer;

  explicit Tokenizer(std::unique_ptr<const tokenizing::Pipeline> pipeline);

  std::unique_ptr<const tokenizing::Pipeline> pipeline_;
};

}  // namespace rekindle
