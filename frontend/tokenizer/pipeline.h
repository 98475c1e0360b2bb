// The stages of encoding and decoding that a tokenizer.json describes. Only this folder uses them.
// They do not change once the tokenizer has been loaded, so any number of threads may read them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/token.h"
#include "frontend/tokenizer/added_tokens.h"
#include "frontend/tokenizer/bpe.h"
#include "frontend/tokenizer/pre_tokenizer.h"
#include "frontend/tokenizer/string_list.h"

namespace rekindle::tokenizing {

// The file's decoders, which apply in the order of these fields.
struct Decoder {
  bool byte_level = false;
  std::string space_mark;  // The text that stands for a space, such as "▁". It may be empty.
  // Whether the text's first token loses its space marks, wherever in the token they are.
  bool first_token_drops_mark = false;
  bool byte_fallback = false;  // Whether a token "<0xNN>" stands for the byte NN.
  // The most spaces that are dropped from the start of the whole text.
  int leading_spaces_dropped = 0;

  // Returns the bytes of the token spelled `spelling`. `first` says that it starts the text.
  std::string Bytes(std::string_view spelling, bool first) const;
};

struct Pipeline {
  // Returns the spelling from which `token` is decoded, or "" if no token has that id.
  std::string_view Spelling(Token token) const;
  std::optional<Token> Find(std::string_view spelling) const;

  // The ids of the added tokens, by their spelling in the file.
  std::map<std::string, Token, std::less<>> added_ids;
  std::map<Token, AddedToken> added;

  // These are the stages of encoding, in the order in which they run.
  AddedTokenFinder raw_tokens;
  std::vector<NormalizerStep> normalizer;
  AddedTokenFinder normalized_tokens;
  std::vector<PreTokenizerStep> pre_tokenizer;
  Bpe model;
  // The post-processor puts `prefix` before the text and `suffix` after it.
  std::vector<Token> prefix;
  std::vector<Token> suffix;

  Decoder decoder;
  StringList bytes;           // The decoded bytes of each token, indexed by id.
  std::vector<bool> special;  // Whether each token is special, indexed by id.
};

StatusOr<std::unique_ptr<Pipeline>> ReadPipeline(std::string_view json);

}  // namespace rekindle::tokenizing
