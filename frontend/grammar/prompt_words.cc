#include "frontend/grammar/prompt_words.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace rekindle {
namespace {

bool ContinuesCharacter(char byte) { return (byte & 0xC0) == 0x80; }

absl::flat_hash_set<std::string> WordsOf(std::string_view text) {
  absl::flat_hash_set<std::string> words;
  for (auto next = text.begin(); next != text.end();) {
    const auto first = next++;
    if (absl::ascii_isalnum(*first)) {
      next = std::find_if_not(next, text.end(), absl::ascii_isalnum);
    } else if (absl::ascii_isascii(*first)) {
      continue;
    } else {
      next = std::find_if_not(next, text.end(), ContinuesCharacter);
    }
    words.insert(absl::AsciiStrToLower(std::string(first, next)));
  }
  return words;
}

}  // namespace

bool PromptWords::Mentions(std::string_view name) {
  if (!words_) words_ = WordsOf(read_text_());
  return std::ranges::all_of(WordsOf(name),
                             [this](const std::string& word) { return words_->contains(word); });
}

}  // namespace rekindle
