// Detects how a model writes its tool calls and its reasoning.
#pragma once

#include "frontend/chat_template/chat_template.h"
#include "frontend/conversation/thinking_format.h"
#include "frontend/conversation/tool_call_format.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {

struct ModelOutputFormat {
  // One of kToolCallFormats, or null if the model writes tool calls in none of them.
  const ToolCallFormat* tools = nullptr;
  // The markers between which the model can write its reasoning. It is null if there are none.
  const ThinkingFormat* thinking = nullptr;
  bool uses_harmony = false;
};

// Renders a sample conversation that has reasoning and a tool call, and sees how the template
// writes them.
ModelOutputFormat DetectOutputFormat(const ChatTemplate& chat_template, const Tokenizer& tokenizer);

}  // namespace rekindle
