// Prompts as text whose length is right in a server's own tokens.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/workload/prompt.h"

namespace rekindle {

// What text costs on one server.
struct TokenOverheads {
  double tokens_per_word = 1;
  double first_message = 0;  // Tokens besides its words: the template, BOS and the opening.
  double later_turn = 0;     // The same for each further answer and question.
};

// What the model said, by the content of the answer's segment.
using PastAnswers = absl::flat_hash_map<uint64_t, std::string>;

// Questions and answers in turn, starting and ending with a question. A question's first and
// last segments give up the tokens that the template takes at either end, so that equal prefixes
// stay equal and keep their length.
std::vector<std::string> SpellMessages(std::span<const PromptSegment> prompt,
                                       const TokenOverheads& costs, const PastAnswers& answers);

// A question of one word; and the same followed by each of the kWordCount words.
extern const int kWordCount;
std::string ShortestQuestion();
std::string QuestionWithEveryWord();

}  // namespace rekindle
