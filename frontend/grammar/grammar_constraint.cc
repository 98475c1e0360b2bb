#include "frontend/grammar/grammar_constraint.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "frontend/grammar/grammar_registry.h"

namespace rekindle {
namespace {

class GrammarConstraint final : public PortableConstraint {
 public:
  GrammarConstraint(std::shared_ptr<const Grammar> grammar,
                    std::shared_ptr<const VocabularyIndex> index, std::vector<Token> stop_tokens,
                    AutomatonPool& pool)
      : grammar_(std::move(grammar)),
        index_(std::move(index)),
        stop_tokens_(std::move(stop_tokens)),
        automata_(pool, *grammar_, *index_) {}

  const std::string& Encode() const override { return grammar_->Encode(); }

  Status Allow(std::span<const Token> generated, std::span<uint32_t> mask) override {
    const std::lock_guard lock(mutex_);
    if (generated.size() < followed_.size() ||
        !std::equal(followed_.begin(), followed_.end(), generated.begin())) {
      followed_.clear();
      position_.reset();
    }
    const std::span<const Token> fresh = generated.subspan(followed_.size());
    std::unique_ptr<TokenAutomaton> automaton = automata_.Take();
    ASSIGN_OR_RETURN(TokenAutomaton::Next next, automaton->Advance(position_, fresh));
    std::copy_n(next.mask.begin(), std::min(next.mask.size(), mask.size()), mask.begin());
    automata_.GiveBack(std::move(automaton));
    followed_.insert(followed_.end(), fresh.begin(), fresh.end());
    position_ = std::move(next.position);

    // Once the limit on white space is reached, only the tokens that are all white space are
    // banned. A token such as ` "` stays allowed. Without it the model would have to write a
    // sequence of tokens that it has never seen, and would then garble what follows.
    if (next.max_space_tokens && EndsInSpace(generated, *next.max_space_tokens)) {
      for (const Token token : index_->space_tokens()) SetTokenBit(mask, token, false);
    }
    for (const Token token : stop_tokens_) SetTokenBit(mask, token, false);
    // If the vocabulary has no token for the byte that must come next, the answer may stop too.
    if (next.may_end || std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) {
      for (const Token token : stop_tokens_) SetTokenBit(mask, token, true);
    }
    return OkStatus();
  }

 private:
  // Returns whether the last `count` tokens are all white space.
  bool EndsInSpace(std::span<const Token> tokens, size_t count) const {
    return tokens.size() >= count && std::ranges::all_of(tokens.last(count), [this](Token token) {
             return std::ranges::binary_search(index_->space_tokens(), token);
           });
  }

  const std::shared_ptr<const Grammar> grammar_;
  const std::shared_ptr<const VocabularyIndex> index_;
  const std::vector<Token> stop_tokens_;
  AutomatonPool::User automata_;

  // While a stream moves between two engines of one process, both may call Allow().
  std::mutex mutex_;
  std::vector<Token> followed_;
  // The position in the grammar after `followed_`.
  std::optional<GrammarMatcher::Position> position_;
};

}  // namespace

std::shared_ptr<PortableConstraint> MakeGrammarConstraint(
    std::shared_ptr<const Grammar> grammar, std::shared_ptr<const VocabularyIndex> index,
    std::vector<Token> stop_tokens, AutomatonPool& pool) {
  return std::make_shared<GrammarConstraint>(std::move(grammar), std::move(index),
                                             std::move(stop_tokens), pool);
}

Status RestoreGrammarConstraint(std::string_view encoded,
                                std::shared_ptr<const VocabularyIndex> index,
                                GenerateRequest& request) {
  if (request.sampling.stop_tokens.empty()) return InvalidArgument("a grammar needs a stop token");
  ASSIGN_OR_RETURN(std::shared_ptr<const Grammar> grammar,
                   GrammarRegistry::Shared().AddEncoded(request.tenant, encoded));
  request.constraint =
      MakeGrammarConstraint(std::move(grammar), std::move(index), request.sampling.stop_tokens);
  return OkStatus();
}

}  // namespace rekindle
