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
  // A character that has no token is encoded as its bytes' "<0xNN>" tokens if `byte_fallback` is
  // set. Failing that it becomes `unk_token`, and failing that it is dropped.
  bool byte_fallback = false;
  std::optional<std::string> unk_token;
  bool fuse_unk = false;       // A run of unknown characters gives one `unk_token`.
  bool ignore_merges = false;  // A word that is in the vocabulary is taken whole.
};

// Byte-pair encoding. A word starts as a list of characters. The pair of neighbours that comes
// earliest in the list of merges is joined, the leftmost such pair first, until no merge applies.
// Immutable, so any number of threads may share one.
class Bpe {
 public:
  // Scratch buffers that one thread reuses from word to word.
  class Workspace {
    friend class Bpe;
    struct Symbol {
      Token token;
      int previous;
      int next;
      uint32_t rank;  // The rank of the merge of this symbol with `next`, or kNoRank.
    };
    std::vector<Symbol> symbols_;
    // A min-heap of candidate merges, each as rank << 32 | position. Some may be out of date.
    std::vector<uint64_t> queue_;
  };

  // `merges` holds the left and the right spelling of each merge in turn.
  static StatusOr<Bpe> Create(Vocabulary vocabulary, const StringList& merges,
                              const BpeOptions& options);

  // Appends the tokens of `word`, which must be in the vocabulary's alphabet. Characters are never
  // merged into one of `controls`, even if the vocabulary has a merge for it.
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
  std::vector<Token> merged_;  // The token that each merge gives, indexed by rank.
  // The token of each single character, indexed by code point. It covers the byte-level alphabet.
  std::array<Token, 0x180> char_tokens_{};
  // The "<0xNN>" token of each byte. All are kNoToken without byte fallback.
  std::array<Token, 0x100> byte_tokens_{};
  Token unknown_ = kNoToken;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
  // SentencePiece-style files do not split a text into words, and merging a whole text at once is
  // slow. The text can be cut before each run of "▁" without changing the result, provided that no
  // merge joins "▁" to a different character before it. In that case this is the token of "▁", and
  // otherwise it is kNoToken.
  Token word_start_ = kNoToken;
};

}  // namespace rekindle::tokenizing
