#include "frontend/grammar/grammar_constraint.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "frontend/grammar/matcher.h"

namespace rekindle {
namespace {

// A state takes 1 KiB, and a mask a bit for each token.
constexpr size_t kMaxStates = 1024;
constexpr size_t kMaxMasks = 32;

void Set(std::span<uint32_t> mask, Token token, bool allowed) {
  if (token < 0 || token / 32 >= std::ssize(mask)) return;
  const uint32_t bit = 1U << (token % 32);
  mask[token / 32] = allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

class GrammarConstraint final : public PortableConstraint {
 public:
  GrammarConstraint(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index,
                    std::vector<Token> stop_tokens)
      : grammar_(std::move(grammar)),
        index_(std::move(index)),
        stop_tokens_(std::move(stop_tokens)),
        matcher_(*grammar_) {}

  std::string Encode() const override { return grammar_->Encode(); }

  Status Allow(std::span<const Token> generated, std::span<uint32_t> mask) override {
    const std::lock_guard lock(mutex_);
    Follow(generated);
    if (const auto known = masks_.find(state_); known != masks_.end()) {
      std::ranges::copy(known->second, mask.begin());
      return OkStatus();
    }
    FillMask(mask);
    if (masks_.size() == kMaxMasks) masks_.clear();
    masks_[state_].assign(mask.begin(), mask.end());
    return OkStatus();
  }

 private:
  void Follow(std::span<const Token> generated) {
    if (followed_.empty() || std::ranges::mismatch(followed_, generated).in1 != followed_.end()) {
      followed_.clear();
      state_ = matcher_.Start();
    }
    for (const Token token : generated.subspan(followed_.size())) {
      state_ = After(token);
      followed_.push_back(token);
      if (matcher_.state_count() <= kMaxStates) continue;
      state_ = matcher_.ForgetAllBut(state_);
      masks_.clear();
    }
  }

  Matcher::State After(Token token) {
    Matcher::State state = matcher_.AfterToken(state_, token);
    if (state != Matcher::kRejected) return state;
    state = state_;
    for (const char byte : index_->tokenizer().Bytes(token))
      state = matcher_.AfterByte(state, byte);
    return state;
  }

  void FillMask(std::span<uint32_t> mask) {
    // The state after each of the first `matched` bytes of the entry before.
    std::vector<Matcher::State> states(index_->max_token_bytes() + 1, state_);
    int matched = 0;
    for (const TokenIndex::Entry& entry : index_->entries()) {
      if (entry.shared_bytes > matched) continue;  // It has the byte that was rejected.
      for (matched = entry.shared_bytes; matched < std::ssize(entry.bytes); ++matched) {
        states[matched + 1] = matcher_.AfterByte(states[matched], entry.bytes[matched]);
        if (states[matched + 1] == Matcher::kRejected) break;
      }
      if (matched == std::ssize(entry.bytes)) Set(mask, entry.token, true);
    }
    for (const Token token : matcher_.NamedTokens(state_)) Set(mask, token, true);
    for (const Token token : stop_tokens_) Set(mask, token, false);
    // A vocabulary may lack the byte that has to come next.
    if (matcher_.MayEnd(state_) || std::ranges::count(mask, 0U) == std::ssize(mask)) {
      for (const Token token : stop_tokens_) Set(mask, token, true);
    }
  }

  const std::shared_ptr<const Grammar> grammar_;
  const std::shared_ptr<const TokenIndex> index_;
  const std::vector<Token> stop_tokens_;

  // While a stream moves between the engines of one process, both may call.
  std::mutex mutex_;
  Matcher matcher_;
  std::vector<Token> followed_;
  Matcher::State state_ = Matcher::kRejected;  // After `followed_`.
  absl::flat_hash_map<Matcher::State, std::vector<uint32_t>> masks_;
};

}  // namespace

std::shared_ptr<PortableConstraint> MakeGrammarConstraint(std::shared_ptr<const Grammar> grammar,
                                                          std::shared_ptr<const TokenIndex> index,
                                                          std::vector<Token> stop_tokens) {
  return std::make_shared<GrammarConstraint>(std::move(grammar), std::move(index),
                                             std::move(stop_tokens));
}

Status RestoreGrammarConstraint(std::string_view encoded, std::shared_ptr<const TokenIndex> index,
                                GenerateRequest& request) {
  if (request.sampling.stop_tokens.empty()) return InvalidArgument("a grammar needs a stop token");
  ASSIGN_OR_RETURN(Grammar grammar, Grammar::Decode(encoded));
  request.constraint = MakeGrammarConstraint(std::make_shared<Grammar>(std::move(grammar)),
                                             std::move(index), request.sampling.stop_tokens);
  return OkStatus();
}

}  // namespace rekindle
