#include "frontend/conversation/output_syntax.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace rekindle {
namespace {

// The end of the prompt is searched for a marker of thinking. This many tokens hold one even if it
// is spelled a byte at a time and has white space after it.
constexpr size_t kPromptTailTokens = 24;

}  // namespace

OutputSyntax OutputSyntaxFor(const TextProcessor& text, const ToolChoice& tool_choice,
                             std::span<const Token> prompt) {
  OutputSyntax syntax;
  if (!tool_choice.tools.empty()) syntax.tools = text.output_format.tools;
  for (const Tool& tool : tool_choice.tools) syntax.tool_names.emplace_back(tool.name);
  syntax.parallel_calls = tool_choice.parallel;
  if (text.output_format.uses_harmony) syntax.thinking = OutputSyntax::Thinking::kHarmony;
  if (text.output_format.thinking == nullptr) return syntax;
  syntax.markers = text.output_format.thinking;
  std::string tail = text.tokenizer->Decode(prompt.last(std::min(prompt.size(), kPromptTailTokens)),
                                            /*skip_special=*/false);
  absl::StripTrailingAsciiWhitespace(&tail);
  if (tail.ends_with(std::string(syntax.markers->start).append(syntax.markers->label))) {
    syntax.thinking = OutputSyntax::Thinking::kStarted;
  } else if (!tail.ends_with(syntax.markers->end)) {
    syntax.thinking = OutputSyntax::Thinking::kMayStart;
  }
  return syntax;
}

}  // namespace rekindle
