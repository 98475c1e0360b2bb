// A tokenizer.json once it is read. Private to this folder.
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
  std::string space_mark;               // Stands for a space, unless empty.
  bool first_token_drops_mark = false;  // Wherever in that token it is.
  bool byte_fallback = false;           // "<0xNN>" is that byte.
  int leading_spaces_dropped = 0;       // From the whole text, at most.

  // The bytes of the token spelled `spelling`; `first` says that it starts the text.
  std::string Bytes(std::string_view spelling, bool first) const;
};

struct Pipeline {
  // How decoding spells `token`. Empty for an id that names none.
  std::string_view Spelling(Token token) const;
  std::optional<Token> Find(std::string_view spelling) const;

  std::map<std::string, Token, std::less<>> added_ids;  // By the spelling in the file.
  std::map<Token, AddedToken> added;

  // The stages of encoding, in order.
  AddedTokenFinder raw_tokens;
  std::vector<NormalizerStep> normalizer;
  AddedTokenFinder normalized_tokens;
  std::vector<PreTokenizerStep> pre_tokenizer;
  Bpe model;
  std::vector<Token> prefix;  // The post-processor puts these around the text.
  std::vector<Token> suffix;

  Decoder decoder;
  StringList bytes;           // By id, for every id.
  std::vector<bool> special;  // Likewise.
};

StatusOr<std::unique_ptr<Pipeline>> ReadPipeline(std::string_view json);

}  // namespace rekindle::tokenizing
