// What a model's chat template and tokenizer require of a conversation. It is detected by rendering
// small sample conversations when the model is loaded.
#pragma once

#include "frontend/chat_template/chat_template.h"
#include "frontend/json/json.h"
#include "frontend/tokenizer/control_tokens.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {

struct PromptFormat {
  ControlTokens control_tokens;

  // Mistral's templates write the system message only as part of a user message that ends the
  // conversation. These two flags say that the template loses the system message if the last
  // message is the assistant's, or is a tool's result, respectively.
  bool drops_system_after_assistant = false;
  bool drops_system_after_tool = false;

  // Whether the template needs each tool call in a message of its own, as Llama 3's does.
  bool one_call_per_message = false;
};

PromptFormat DetectPromptFormat(const ChatTemplate& chat_template, const Tokenizer& tokenizer);

// Rearranges `messages` where the template would refuse them or lose a part of them. The caller
// must have checked that each message has a role and a string as its content, and that each tool
// call and tool result has an id.
void FitToTemplate(const PromptFormat& format, OrderedJson& messages);

}  // namespace rekindle
