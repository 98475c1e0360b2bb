// Detects how a model writes its tool calls and its reasoning.
#pragma once

#include <string_view>

#include "frontend/chat_template/chat_template.h"
#include "frontend/conversation/tool_call_format.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {

inline constexpr std::string_view kThinkingStart = "<think>";
inline constexpr std::string_view kThinkingEnd = "</think>";

struct ModelOutputFormat {
  // One of kToolCallFormats, or null if the model writes tool calls in none of them.
  const ToolCallFormat* tools = nullptr;
  bool thinks = false;  // Whether the model can write reasoning between the markers above.
};

// Renders a sample conversation that has reasoning and a tool call, and sees how the template
// writes them.
ModelOutputFormat DetectOutputFormat(const ChatTemplate& chat_template, const Tokenizer& tokenizer);

}  // namespace rekindle
