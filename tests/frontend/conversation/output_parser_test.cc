#include "frontend/conversation/output_parser.h"

#include <gtest/gtest.h>

#include <string>
#include <string_view>

namespace rekindle {
namespace {

using Thinking = OutputSyntax::Thinking;

// Returns "reasoning|text|calls" for an answer in the Hermes format that arrives in pieces of
// `piece_bytes`.
std::string ParseInPieces(Thinking thinking, std::string_view answer, size_t piece_bytes) {
  const OutputSyntax syntax = {thinking, &kToolCallFormats.front(), {"f"}, /*parallel_calls=*/true};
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

void ExpectParsed(Thinking thinking, std::string_view answer, std::string_view expected) {
  for (size_t piece_bytes = 1; piece_bytes <= answer.size(); ++piece_bytes) {
    EXPECT_EQ(ParseInPieces(thinking, answer, piece_bytes), expected) << piece_bytes;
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

}  // namespace
}  // namespace rekindle
