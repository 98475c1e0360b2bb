#include "tools/load/prompt_text.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_split.h"

namespace rekindle {
namespace {

// These words are so common that, after a space, each is one token in nearly any vocabulary.
constexpr char kWords[] =
    "the of and to in is that for it as was with be by on not he this are or his from at which "
    "but have an they you were her all she there would their we him been has when who will more "
    "no if out so said what up its about into than them can only other new some could time these "
    "two may then do first any my now such like our over man me even most made after also did "
    "many before must through back years where much your way well down should because each just "
    "those people how too little state good very make world still own see men work long get here "
    "between both life being under never day same another know while last might us great old year "
    "off come since against go came right used take three small large next early young few public "
    "bad able house school water room mother area money story fact month book eye job word "
    "business issue side kind head service friend father power hour game line end member law car "
    "city name team minute idea body face level office door health person art war history party "
    "result change morning reason girl moment air teacher force food land light night home place "
    "case week point number group problem hand part child woman thing country question system "
    "program company family study market paper music table field road town tree fire ";

// Every question starts with this, because templates trim a message, and a word without its leading
// space may take several tokens.
constexpr char kOpening[] = "Continue:";

// A guess at the most tokens that a template puts after the last message. A server's counts cannot
// tell those from the tokens before the message. With too low a guess, a shared prefix would come
// out a few tokens short, and so its last cache block would not be a hit.
constexpr double kMostClosingTokens = 10;

const std::vector<std::string>& Words() {
  static const std::vector<std::string> words = absl::StrSplit(kWords, ' ', absl::SkipEmpty());
  return words;
}

void AppendWords(uint64_t content, int count, std::string& text) {
  const std::vector<std::string>& words = Words();
  for (int i = 0; i < count; ++i) {
    text += ' ';
    text += words[TokenAt(content, i, {0, kWordCount})];
  }
}

}  // namespace

const int kWordCount = static_cast<int>(std::ranges::count(kWords, ' '));

std::vector<std::string> PromptAsMessages(std::span<const PromptSegment> prompt,
                                          const TokenOverheads& overheads,
                                          const PastAnswers& answers) {
  std::vector<std::string> messages;
  for (size_t i = 0; i < prompt.size(); ++i) {
    const PromptSegment& segment = prompt[i];
    if (segment.is_answer) {
      messages.push_back(answers.at(segment.content));
      continue;
    }
    const bool is_first = messages.size() % 2 == 0;
    const bool is_last = i + 1 == prompt.size() || prompt[i + 1].is_answer;
    if (is_first) messages.emplace_back(kOpening);
    const double overhead = messages.size() == 1 ? overheads.first_message : overheads.later_turn;
    const double closing = std::min(overhead, kMostClosingTokens);
    const double tokens =
        segment.length - (is_first ? overhead - closing : 0) - (is_last ? closing : 0);
    const auto words = static_cast<int>(std::lround(tokens / overheads.tokens_per_word));
    AppendWords(segment.content, std::max(words, 1), messages.back());
  }
  return messages;
}

std::string ShortestQuestion() { return kOpening + (" " + Words()[0]); }

std::string QuestionWithEveryWord() {
  std::string text = ShortestQuestion();
  for (const std::string& word : Words()) text += " " + word;
  return text;
}

}  // namespace rekindle
