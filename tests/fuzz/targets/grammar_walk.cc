#include "tests/fuzz/targets/grammar_walk.h"

#include <random>

#include "frontend/grammar/grammar_matcher.h"

namespace rekindle::fuzz {

std::optional<std::string> WalkGrammar(const Grammar& grammar, uint32_t seed, bool may_be_stuck) {
  constexpr size_t kMaxBytes = 96;
  constexpr std::string_view kEnders = "\"]},";
  std::minstd_rand random(seed + 1);
  GrammarMatcher matcher(grammar, /*steps=*/1 << 20);
  GrammarMatcher::State state = matcher.Start();
  std::string text;
  while (text.size() < kMaxBytes) {
    if (matcher.MayEnd(state) && random() % 2 == 0) return text;
    auto byte = static_cast<uint8_t>(random() % 2 == 0 ? kEnders[random() % 4] : random());
    for (int tried = 1; matcher.AfterByte(state, byte) == GrammarMatcher::kRejected;
         ++tried, ++byte) {
      if (tried < 256) continue;
      if (matcher.MayEnd(state)) return text;
      REKINDLE_CHECK(may_be_stuck || matcher.exhausted());
      return std::nullopt;
    }
    // Saving and loading the position must give the same state back.
    state = matcher.AfterByte(state, byte);
    REKINDLE_CHECK(matcher.Load(matcher.Save(state)) == state);
    text += static_cast<char>(byte);
  }
  return std::nullopt;
}

}  // namespace rekindle::fuzz
