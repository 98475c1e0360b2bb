#include "frontend/conversation/output_parser.h"

#include <gtest/gtest.h>

#include <string>
#include <string_view>

namespace rekindle {
namespace {

using Thinking = OutputSyntax::Thinking;

// Returns "reasoning|text|calls" for an answer in the Hermes format that arrives in pieces of
// `piece_bytes`.
std::string ParseInPieces(Thinking thinking, std::string_view answer, size_t piece_bytes,
                          const ThinkingFormat& markers) {
  OutputSyntax syntax = {
      thinking, &kToolCallFormats.front(), {"f"}, /*parallel_calls=*/true, &markers};
  if (thinking == Thinking::kHarmony) syntax.tools = nullptr;
  OutputParser parser(syntax, /*constrained=*/false);
  ParsedOutput out;
  for (size_t at = 0; at < answer.size(); at += piece_bytes) {
    parser.Push(answer.substr(at, piece_bytes), out);
  }
  parser.Flush(out);
  std::string summary = out.reasoning + "|" + out.text + "|";
  for (const ToolCall& call : out.calls) summary += call.name + call.arguments;
  return summary;
}

void ExpectParsed(Thinking thinking, std::string_view answer, std::string_view expected,
                  const ThinkingFormat& markers = kThinkTags) {
  for (size_t piece_bytes = 1; piece_bytes <= answer.size(); ++piece_bytes) {
    EXPECT_EQ(ParseInPieces(thinking, answer, piece_bytes, markers), expected) << piece_bytes;
  }
}

TEST(OutputParserTest, ReadsCallsOnlyAfterTheReasoning) {
  const std::string call = R"(<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>)";
  ExpectParsed(Thinking::kMayStart, " <think>\n" + call + "\n</think>\n\nSo: " + call,
               call + R"(|So:|f{"a":1})");
  ExpectParsed(Thinking::kStarted,
               "\nHm.</think> \n"
               R"({"name": "f", "arguments": {}})",
               "Hm.||f{}");
}

TEST(OutputParserTest, KeepsAnUnfinishedMarker) {
  ExpectParsed(Thinking::kMayStart, " <thin", "| <thin|");
  ExpectParsed(Thinking::kMayStart, "<think>Hm. </thin", "Hm. </thin||");
  ExpectParsed(Thinking::kMayStart, "<think></think>So <tool_c", "|So <tool_c|");
}

TEST(OutputParserTest, FindsReasoningOnlyAtTheStartOfAnAnswerThatMayHaveIt) {
  ExpectParsed(Thinking::kNever, "<think>Hm.</think>", "|<think>Hm.</think>|");
  ExpectParsed(Thinking::kMayStart, " So <think>Hm.</think>", "| So <think>Hm.</think>|");
}

TEST(OutputParserTest, SeparatesGemmasThoughts) {
  const auto expect = [](Thinking thinking, std::string_view answer, std::string_view expected) {
    ExpectParsed(thinking, answer, expected, kThoughtChannel);
  };
  expect(Thinking::kMayStart, "<|channel>thought\nHm.\n<channel|>So.", "Hm.|So.|");
  expect(Thinking::kMayStart, "<|channel>thought\n<channel|>So.", "|So.|");
  expect(Thinking::kStarted, "Hm.<channel|>So.", "Hm.|So.|");
  expect(Thinking::kMayStart, "thought <think>", "|thought <think>|");
  expect(Thinking::kMayStart, "<|channel>tho", "||");
  expect(Thinking::kMayStart, "<|channel>other\nHm.", "|<|channel>other\nHm.|");
}

constexpr char kAnalysis[] = "<|channel|>analysis<|message|>";
constexpr char kFinal[] = "<|channel|>final<|message|>";
constexpr char kNext[] = "<|end|><|start|>assistant";

TEST(OutputParserTest, SortsHarmonysMessagesByChannel) {
  const std::string thought = std::string(kAnalysis) + "Hm." + kNext;
  ExpectParsed(Thinking::kHarmony, thought + kFinal + " So <|end|> it is. ",
               "Hm.| So <|end|> it is. |");
  ExpectParsed(Thinking::kHarmony, "<|channel|>final <|constrain|>json<|message|>{}<|end|>",
               "|{}|");
  ExpectParsed(Thinking::kHarmony,
               thought + "<|channel|>commentary<|message|>Wait." + kNext + thought + kFinal + "So.",
               "Hm.\n\nHm.|Wait.\n\nSo.|");
}

TEST(OutputParserTest, DropsAHarmonyHeaderThatIsCutShort) {
  for (const char* end :
       {"<|end|>", "<|end|><|start|>", "<|end|><|start|>assistant<|channel|>fi"}) {
    ExpectParsed(Thinking::kHarmony, std::string(kAnalysis) + "Hm." + end, "Hm.||");
  }
  ExpectParsed(Thinking::kHarmony, "<|channel|>analysis", "||");
}

TEST(OutputParserTest, PassesOnWhatIsNotAPlainHarmonyMessage) {
  for (const std::string& answer : std::initializer_list<std::string>{
           "<|channel|>analysis to=python<|message|>1 + 1",
           " to=functions.f<|channel|>commentary json<|message|>{}", "Plain <|message|> text", " t",
           "<|channel|>" + std::string(250, 'x') + "<|message|>"}) {
    ExpectParsed(Thinking::kHarmony, answer, "|" + answer + "|");
  }
}

}  // namespace
}  // namespace rekindle
