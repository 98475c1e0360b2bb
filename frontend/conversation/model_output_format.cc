#include "frontend/conversation/model_output_format.h"

#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/match.h"

namespace rekindle {
namespace {

constexpr std::string_view kProbe = R"({
  "tools": [{"type": "function", "function": {"name": "probe", "description": "A probe.",
    "parameters": {"type": "object", "required": ["depth"],
                   "properties": {"depth": {"type": "integer", "description": "How deep."}}}}}],
  "messages": [
    {"role": "user", "content": "Go."},
    {"role": "assistant", "content": "", "reasoning_content": "So.", "tool_calls": [
      {"id": "probe0001", "type": "function",
       "function": {"name": "probe", "arguments": {"depth": 1}}}]},
    {"role": "tool", "content": "Done.", "tool_call_id": "probe0001"}]})";

}  // namespace

ModelOutputFormat DetectOutputFormat(const ChatTemplate& chat_template,
                                     const Tokenizer& tokenizer) {
  const std::string text =
      chat_template.Render(nlohmann::ordered_json::parse(kProbe)).value_or(AuthoredText()).text();
  if (chat_template.Mentions(harmony::kChannel) && tokenizer.Find(harmony::kChannel)) {
    return {.uses_harmony = true};
  }
  const ThinkingFormat* thinking = nullptr;
  for (const ThinkingFormat* format : {&kThinkTags, &kThoughtChannel}) {
    if (absl::StrContains(text, std::string(format->end)) || chat_template.Mentions(format->end) ||
        tokenizer.Find(format->end)) {
      thinking = format;
    }
  }
  for (const ToolCallFormat& format : kToolCallFormats) {
    const std::string call =
        fmt::format(R"({}{}{{"name": "probe", "{}": {{"depth": 1}})",
                    format.needs_marker ? format.marker : "", format.opening, format.arguments_key);
    if (absl::StrContains(text, call)) return {&format, thinking};
  }
  return {nullptr, thinking};
}

}  // namespace rekindle
