#include "frontend/grammar/token_automaton.h"

#include <utility>

namespace rekindle {
namespace {

Status TooCostly(std::string_view what, int64_t steps) {
  return InvalidArgument(
      "the schema is too costly to enforce: {} takes over {} steps; use fewer alternatives that "
      "begin alike",
      what, steps);
}

}  // namespace

TokenAutomaton::TokenAutomaton(const Grammar& grammar, const VocabularyIndex& index)
    : grammar_(grammar), index_(index), matcher_(grammar, kMaxStepsPerMask) {}

StatusOr<TokenAutomaton::Next> TokenAutomaton::Advance(
    const std::optional<GrammarMatcher::Position>& position, std::span<const Token> tokens) {
  matcher_.set_steps_left(kMaxStepsPerMask);
  GrammarMatcher::State state = position ? matcher_.Load(*position) : matcher_.Start();
  if (!matcher_.exhausted()) state = DropStatesIfLarge(state);
  int64_t replay_steps = 0;
  for (size_t i = 0; i < tokens.size() && !matcher_.exhausted(); ++i) {
    if (i > 0) {
      state = DropStatesIfLarge(state);
      replay_steps += kMaxStepsPerMask - matcher_.steps_left();
      if (replay_steps > kMaxStepsPerReplay) {
        return TooCostly("resuming the answer on another engine", kMaxStepsPerReplay);
      }
      matcher_.set_steps_left(kMaxStepsPerMask);
    }
    state = AfterToken(state, tokens[i]);
  }
  const std::span<const uint32_t> mask = MaskOf(state);
  if (matcher_.exhausted())
    return TooCostly("finding the tokens that may follow", kMaxStepsPerMask);

  Next next{matcher_.Save(state), mask, matcher_.MayEnd(state), matcher_.MaxSpaceTokens(state)};
  if (next.position.size_bytes() > kMaxPositionBytes) {
    return InvalidArgument(
        "the schema is too costly to enforce: the answer's open alternatives and levels of nesting "
        "take over {} KiB",
        kMaxPositionBytes >> 10);
  }
  return next;
}

GrammarMatcher::State TokenAutomaton::DropStatesIfLarge(GrammarMatcher::State state) {
  if (matcher_.size_bytes() <= kMaxStateBytes) return state;
  const GrammarMatcher::Position position = matcher_.Save(state);
  matcher_ = GrammarMatcher(grammar_, matcher_.steps_left());
  masks_.clear();
  return matcher_.Load(position);
}

GrammarMatcher::State TokenAutomaton::AfterToken(GrammarMatcher::State state, Token token) {
  const GrammarMatcher::State named = matcher_.AfterToken(state, token);
  if (named != GrammarMatcher::kRejected) return named;
  for (const char byte : index_.tokenizer().Bytes(token)) state = matcher_.AfterByte(state, byte);
  return state;
}

std::span<const uint32_t> TokenAutomaton::MaskOf(GrammarMatcher::State state) {
  if (const auto known = masks_.find(state); known != masks_.end()) return known->second;
  std::vector<uint32_t> mask(index_.mask_words());
  const uint32_t room = matcher_.RoomForText(state);
  for (const VocabularyIndex::Group& group : index_.groups()) {
    if (group.max_characters > room) {
      AllowMatches(state, group.trie, mask);
    } else {
      for (size_t i = 0; i < mask.size(); ++i) mask[i] |= group.mask[i];
    }
  }
  for (const Token token : matcher_.NamedTokens(state)) SetTokenBit(mask, token, true);
  if (mask_bytes() >= kMaxMaskBytes) masks_.clear();
  return masks_[state] = std::move(mask);
}

// Sets the bit of each token of `trie` that may follow `state`. Following a known transition is not
// counted as a step, because the size of the vocabulary already bounds that work.
void TokenAutomaton::AllowMatches(GrammarMatcher::State state,
                                  std::span<const VocabularyIndex::TrieNode> trie,
                                  std::span<uint32_t> mask) {
  // The state at each depth of the trie's current branch.
  std::vector<GrammarMatcher::State> states(index_.max_token_bytes() + 1, state);
  for (size_t i = 0; i < trie.size();) {
    const VocabularyIndex::TrieNode& node = trie[i];
    const GrammarMatcher::State after = matcher_.AfterByte(states[node.depth], node.byte);
    if (after == GrammarMatcher::kRejected) {
      i = node.end;
      continue;
    }
    states[node.depth + 1] = after;
    SetTokenBit(mask, node.token, true);
    ++i;
  }
}

}  // namespace rekindle
