// What a model's template and tokenizer need of a conversation, found by rendering small samples.
#pragma once

#include "frontend/chat_template/chat_template.h"
#include "frontend/json/json.h"
#include "frontend/tokenizer/control_tokens.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {

struct PromptFormat {
  ControlTokens control_tokens;

  // Mistral's templates write the system message only into a user's message that ends the
  // conversation. These say that it is lost if a message of that role comes last.
  bool drops_system_after_assistant = false;
  bool drops_system_after_tool = false;

  // Llama 3's templates refuse a message with several calls.
  bool one_call_per_message = false;
};

PromptFormat DetectPromptFormat(const ChatTemplate& chat_template, const Tokenizer& tokenizer);

// Rearranges `messages` where the template would refuse them or lose a part. They must have been
// checked: each has a role and a string as content, and each call and result has its id.
void FitToTemplate(const PromptFormat& format, OrderedJson& messages);

}  // namespace rekindle
