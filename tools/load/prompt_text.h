// Writes prompts as text whose length is right when counted in a server's own tokens.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/workload/prompt.h"

namespace rekindle {

// How many tokens a server counts for a prompt's words, and for what surrounds them.
struct TokenOverheads {
  double tokens_per_word = 1;
  // The first message's tokens other than its words: the template, BOS and a fixed opening.
  double first_message = 0;
  double later_turn = 0;  // The same for each later pair of answer and question.
};

// Maps the `content` of an answer's segment to the text that the model really gave.
using PastAnswers = absl::flat_hash_map<uint64_t, std::string>;

// Returns questions and answers in turn, starting and ending with a question. A question's first
// and last segments are shortened by the tokens that the template adds at that end, so that equal
// prefixes stay equal and keep their length.
std::vector<std::string> PromptAsMessages(std::span<const PromptSegment> prompt,
                                          const TokenOverheads& overheads,
                                          const PastAnswers& answers);

// These are for measuring TokenOverheads. ShortestQuestion() has one word, and
// QuestionWithEveryWord() appends to it each of the kWordCount words that prompts are made of.
extern const int kWordCount;
std::string ShortestQuestion();
std::string QuestionWithEveryWord();

}  // namespace rekindle
