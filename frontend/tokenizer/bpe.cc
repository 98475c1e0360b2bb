#include "frontend/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "frontend/tokenizer/unicode.h"

namespace rekindle::tokenizing {
namespace {

constexpr std::string_view kSpaceMark = "▁";
constexpr uint32_t kNoRank = UINT32_MAX;

}  // namespace

StatusOr<Bpe> Bpe::Create(Vocabulary vocabulary, const StringList& merges,
                          const BpeOptions& options) {
  Bpe bpe;
  bpe.vocabulary_ = std::move(vocabulary);
  bpe.fuse_unknown_ = options.fuse_unk;
  bpe.ignore_merges_ = options.ignore_merges;
  const auto find = [&](std::string_view text) {
    return bpe.vocabulary_.Find(text).value_or(kNoToken);
  };

  bpe.char_tokens_.fill(kNoToken);
  for (Token token = 0; token < bpe.vocabulary_.size(); ++token) {
    const std::string_view spelling = bpe.vocabulary_.Spelling(token);
    if (spelling.empty()) continue;
    const Char first = FirstChar(spelling);
    if (first.size == spelling.size() && first.code < bpe.char_tokens_.size()) {
      bpe.char_tokens_[first.code] = token;
    }
  }
  for (size_t byte = 0; byte < bpe.byte_tokens_.size(); ++byte) {
    bpe.byte_tokens_[byte] =
        options.byte_fallback ? find(fmt::format("<0x{:02X}>", byte)) : kNoToken;
  }
  if (options.unk_token) {
    bpe.unknown_ = find(*options.unk_token);
    if (bpe.unknown_ == kNoToken) {
      return InvalidArgument("unk_token \"{}\" is not in vocab", *options.unk_token);
    }
  }

  bpe.word_start_ = find(kSpaceMark);
  bpe.ranks_.reserve(merges.size() / 2);
  bpe.merged_.reserve(merges.size() / 2);
  for (int i = 0; i < merges.size(); i += 2)
    RETURN_IF_ERROR(bpe.AddMerge(merges[i], merges[i + 1]));
  return bpe;
}

Status Bpe::AddMerge(std::string_view left, std::string_view right) {
  const std::optional<Token> left_token = vocabulary_.Find(left);
  const std::optional<Token> right_token = vocabulary_.Find(right);
  const std::optional<Token> merged = vocabulary_.Find(std::string(left).append(right));
  if (!left_token || !right_token || !merged) {
    return InvalidArgument(R"(the merge of "{}" and "{}" needs a token that is not in vocab)", left,
                           right);
  }
  ranks_[{*left_token, *right_token}] = merged_.size();
  merged_.push_back(*merged);
  if (right.starts_with(kSpaceMark) && !left.ends_with(kSpaceMark)) word_start_ = kNoToken;
  return OkStatus();
}

void Bpe::Encode(std::string_view word, const ControlTokens& controls, Workspace& workspace,
                 std::vector<Token>& out) const {
  const std::optional<Token> whole = ignore_merges_ ? vocabulary_.Find(word) : std::nullopt;
  if (whole && !controls.Contains(*whole)) {
    out.push_back(*whole);
    return;
  }
  size_t start = out.size();
  // Hugging Face's `tokenizers` writes an unknown token after any byte tokens that follow the
  // unknown character, so this does too.
  bool unknown_waits = false;
  while (!word.empty()) {
    const Char next = FirstChar(word);
    const std::string_view character = word.substr(0, next.size);
    word.remove_prefix(next.size);
    const Token token = next.code < char_tokens_.size()
                            ? char_tokens_[next.code]
                            : vocabulary_.Find(character).value_or(kNoToken);
    if (token != kNoToken) {
      if (std::exchange(unknown_waits, false)) out.push_back(unknown_);
      if (token == word_start_ && out.size() > start && out.back() != word_start_) {
        Merge(start, controls, workspace, out);
        start = out.size();
      }
      out.push_back(token);
    } else if (!AppendByteTokens(character, out) && unknown_ != kNoToken) {
      if (std::exchange(unknown_waits, true) && !fuse_unknown_) out.push_back(unknown_);
    }
  }
  if (unknown_waits) out.push_back(unknown_);
  Merge(start, controls, workspace, out);
}

bool Bpe::AppendByteTokens(std::string_view character, std::vector<Token>& out) const {
  for (const unsigned char byte : character) {
    if (byte_tokens_[byte] == kNoToken) return false;
  }
  for (const unsigned char byte : character) out.push_back(byte_tokens_[byte]);
  return true;
}

void Bpe::Merge(size_t start, const ControlTokens& controls, Workspace& workspace,
                std::vector<Token>& out) const {
  const int count = static_cast<int>(out.size() - start);
  if (count < 2) return;
  auto& symbols = workspace.symbols_;
  auto& queue = workspace.queue_;
  symbols.resize(count);
  for (int i = 0; i < count; ++i) symbols[i] = {out[start + i], i - 1, i + 1, kNoRank};
  for (int i = 0; i < count; ++i) Enqueue(i, workspace);

  while (!queue.empty()) {
    std::pop_heap(queue.begin(), queue.end(), std::greater<>());
    const auto rank = static_cast<uint32_t>(queue.back() >> 32);
    const auto position = static_cast<int>(queue.back() & UINT32_MAX);
    queue.pop_back();
    auto& left = symbols[position];
    if (left.rank != rank || controls.Contains(merged_[rank])) continue;
    auto& right = symbols[left.next];
    right.rank = kNoRank;
    left.token = merged_[rank];
    left.next = right.next;
    if (left.next < count) symbols[left.next].previous = position;
    if (left.previous >= 0) Enqueue(left.previous, workspace);
    Enqueue(position, workspace);
  }

  out.resize(start);
  for (int i = 0; i < count; i = symbols[i].next) out.push_back(symbols[i].token);
}

void Bpe::Enqueue(int position, Workspace& workspace) const {
  auto& left = workspace.symbols_[position];
  left.rank = kNoRank;
  if (left.next == std::ssize(workspace.symbols_)) return;
  const auto found = ranks_.find(std::pair(left.token, workspace.symbols_[left.next].token));
  if (found == ranks_.end()) return;
  left.rank = found->second;
  workspace.queue_.push_back(uint64_t{left.rank} << 32 | position);
  std::push_heap(workspace.queue_.begin(), workspace.queue_.end(), std::greater<>());
}

}  // namespace rekindle::tokenizing
