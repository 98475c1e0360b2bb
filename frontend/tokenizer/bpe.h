#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/token.h"
#include "frontend/tokenizer/control_tokens.h"
#include "frontend/tokenizer/string_list.h"
#include "frontend/tokenizer/vocabulary.h"

namespace rekindle::tokenizing {

struct BpeOptions {
  // A character with no token becomes its "<0xNN>" tokens, else `unk_token`, else nothing.
  bool byte_fallback = false;
  std::optional<std::string> unk_token;
  bool fuse_unk = false;       // A run of unknown characters gives one `unk_token`.
  bool ignore_merges = false;  // A word that is in the vocabulary is taken whole.
};

// Byte-pair encoding: a word starts as characters, and the neighbours whose merge comes earliest
// in the list are joined, leftmost first, until no merge applies.
class Bpe {
 public:
  // Buffers kept from word to word by one thread.
  class Workspace {
    friend class Bpe;
    struct Symbol {
      Token token;
      int previous;
      int next;
      uint32_t rank;  // Of its merge with `next`, if there is one.
    };
    std::vector<Symbol> symbols_;
    std::vector<uint64_t> queue_;  // A heap of rank << 32 | position, some of them stale.
  };

  // `merges` holds the left and the right spelling of each merge in turn.
  static StatusOr<Bpe> Create(Vocabulary vocabulary, const StringList& merges,
                              const BpeOptions& options);

  // Appends the tokens of `word`, which is spelled as the vocabulary is. Characters are never
  // joined into one of `controls`, which some vocabularies have merges for.
  void Encode(std::string_view word, const ControlTokens& controls, Workspace& workspace,
              std::vector<Token>& out) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  Status AddMerge(std::string_view left, std::string_view right);
  bool AppendByteTokens(std::string_view character, std::vector<Token>& out) const;

  // Merges the tokens of `out` from `start` on, in place.
  void Merge(size_t start, const ControlTokens& controls, Workspace& workspace,
             std::vector<Token>& out) const;
  void Enqueue(int position, Workspace& workspace) const;

  Vocabulary vocabulary_;
  absl::flat_hash_map<std::pair<Token, Token>, uint32_t> ranks_;
  std::vector<Token> merged_;               // By rank.
  std::array<Token, 0x180> char_tokens_{};  // By code point; covers the byte-level alphabet.
  std::array<Token, 0x100> byte_tokens_{};  // "<0xNN>"; all kNoToken without byte fallback.
  Token unknown_ = kNoToken;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
  // SentencePiece-style files leave a whole text as one word. This is "▁" if no merge joins it to
  // another character before it, so that the text can be merged a word at a time all the same.
  Token word_start_ = kNoToken;
};

}  // namespace rekindle::tokenizing
