// The input is one byte that picks the formats of thinking and of tool calls, followed by what a
// model wrote.
#include <array>

#include "frontend/conversation/output_parser.h"
#include "frontend/json/json.h"
#include "frontend/tokenizer/unicode.h"
#include "tests/fuzz/targets/targets.h"

namespace rekindle::fuzz {
namespace {

ParsedOutput Parse(const OutputSyntax& syntax, std::string_view text, bool by_character) {
  OutputParser parser(syntax, /*constrained=*/false);
  ParsedOutput parts;
  while (!text.empty()) {
    size_t size = by_character ? 1 : text.size();
    while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
    parser.Push(text.substr(0, size), parts);
    REKINDLE_CHECK(tokenizing::IsUtf8(parts.text) && tokenizing::IsUtf8(parts.reasoning));
    text.remove_prefix(size);
  }
  parser.Flush(parts);
  return parts;
}

bool RunAnswer(std::string_view input) {
  if (input.empty() || !tokenizing::IsUtf8(input.substr(1))) return false;
  const size_t options = static_cast<uint8_t>(input[0]) % 64;
  OutputSyntax syntax = {static_cast<OutputSyntax::Thinking>(options / 4 % 4),
                         &kToolCallFormats[options % kToolCallFormats.size()],
                         {"f", "g"},
                         /*parallel_calls=*/options % 32 < 16,
                         options < 32 ? &kThinkTags : &kThoughtChannel};
  if (syntax.thinking == OutputSyntax::Thinking::kHarmony) syntax.tools = nullptr;
  const ParsedOutput whole = Parse(syntax, input.substr(1), false);
  const ParsedOutput streamed = Parse(syntax, input.substr(1), true);
  REKINDLE_CHECK(whole.text == streamed.text && whole.reasoning == streamed.reasoning);
  REKINDLE_CHECK(whole.calls.size() == streamed.calls.size());
  for (size_t i = 0; i < whole.calls.size(); ++i) {
    REKINDLE_CHECK(whole.calls[i].arguments == streamed.calls[i].arguments);
    REKINDLE_CHECK(ParseJsonBody(whole.calls[i].arguments).ok());
  }
  return !whole.calls.empty() || !whole.reasoning.empty();
}

std::vector<std::string> AnswerSeeds() {
  const std::string call = R"({"name": "f", "arguments": {"a": ["}\"\u00e9"]}})";
  const std::string tagged = "<tool_call>\n" + call + "\n</tool_call>";
  return {'\4' + ("<think>\nHm.\n</think>\n\nSo: " + tagged + "\n" + tagged + " bye"),
          '\4' + (std::string(65, ' ') + "<think>Hm.</think>" + tagged),
          '\0' + ("```json\n[" + call + ",\n" + call + "]\n```\n```\n" + call + "```"),
          '\1' + ("[TOOL_CALLS] [" + call + ", " + call + "]"),
          '\12' + ("Hm.</think>[TOOL_CALLS][" + call + "]"),
          '\44' + std::string("<|channel>thought\nHm.\n<channel|>So."),
          '\14' + std::string("<|channel|>analysis<|message|>Hm. <|end|><|start|>assistant "
                              "to=f<|channel|>commentary<|message|>{}<|end|><|start|>assistant"
                              "<|channel|>final<|message|>So.<|end|>"),
          '\3' + std::string(R"(<|python_tag|>{"name": "g", "parameters": {}}; )" + call)};
}

}  // namespace

Target Answer() { return {"answer", RunAnswer, AnswerSeeds}; }

}  // namespace rekindle::fuzz
