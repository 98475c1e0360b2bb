#include "frontend/grammar/vocabulary_index.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "frontend/grammar/grammar.h"
#include "frontend/tokenizer/unicode.h"

namespace rekindle {
namespace {

constexpr uint64_t kNotPlain = UINT64_MAX;
constexpr auto kGroupLengths = std::to_array<uint64_t>({4, 8, 12, 16, 32, 128, kNotPlain});

using SpelledToken = std::pair<std::string_view, Token>;

// Returns the number of characters in `bytes`, or kNotPlain if they are not plain text.
uint64_t CountPlainCharacters(std::string_view bytes) {
  if (!tokenizing::IsUtf8(bytes)) return kNotPlain;
  uint64_t count = 0;
  for (; !bytes.empty(); ++count) {
    const auto [code, size] = tokenizing::FirstChar(bytes);
    if (code < ' ' || code == '"' || code == '\\') return kNotPlain;
    bytes.remove_prefix(size);
  }
  return count;
}

std::vector<VocabularyIndex::TrieNode> BuildTrie(std::vector<SpelledToken> tokens) {
  std::ranges::sort(tokens);
  std::vector<VocabularyIndex::TrieNode> trie;
  std::vector<uint32_t> open;  // The trie's nodes along the previous token.
  const auto close_down_to = [&](size_t depth) {
    for (; open.size() > depth; open.pop_back()) trie[open.back()].end = trie.size();
  };
  std::string_view before;
  for (const auto& [bytes, token] : tokens) {
    // Two tokens may have the same bytes. Each gets a leaf of its own.
    const size_t shared = std::ranges::mismatch(bytes, before).in1 - bytes.begin();
    close_down_to(std::min(shared, bytes.size() - 1));
    for (uint32_t depth = open.size(); depth < bytes.size(); ++depth) {
      open.push_back(trie.size());
      trie.push_back({.depth = depth, .byte = static_cast<uint8_t>(bytes[depth])});
    }
    trie.back().token = token;
    before = bytes;
  }
  close_down_to(0);
  trie.shrink_to_fit();
  return trie;
}

}  // namespace

VocabularyIndex::VocabularyIndex(std::shared_ptr<const Tokenizer> tokenizer)
    : tokenizer_(std::move(tokenizer)) {
  std::array<std::vector<SpelledToken>, kGroupLengths.size()> grouped;
  for (Token token = 0; token < tokenizer_->size(); ++token) {
    const std::string_view bytes = tokenizer_->Bytes(token);
    if (bytes.empty() || tokenizer_->IsSpecial(token)) continue;
    const auto group = std::ranges::lower_bound(kGroupLengths, CountPlainCharacters(bytes));
    grouped[group - kGroupLengths.begin()].emplace_back(bytes, token);
    if (bytes.find_first_not_of(Grammar::kSpaceBytes) == bytes.npos) space_tokens_.push_back(token);
    max_token_bytes_ = std::max(max_token_bytes_, bytes.size());
  }
  for (size_t i = 0; i < grouped.size(); ++i) {
    std::vector<uint32_t> mask(mask_words());
    for (const auto& [bytes, token] : grouped[i]) SetTokenBit(mask, token, true);
    groups_.push_back({kGroupLengths[i], std::move(mask), BuildTrie(std::move(grouped[i]))});
  }
}

}  // namespace rekindle
