#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/token.h"
#include "frontend/conversation/served_model.h"
#include "frontend/conversation/thinking_format.h"
#include "frontend/conversation/tool_call_format.h"
#include "frontend/conversation/tool_choice.h"

namespace rekindle {

// What the answers to one request may hold besides plain text. The parser and the grammar both
// follow it.
struct OutputSyntax {
  enum class Thinking : uint8_t {
    kNever,     // The answer has no reasoning.
    kMayStart,  // The answer may start with a marker such as <think>.
    kStarted,   // The prompt ends with that marker, so the answer starts within the reasoning.
    kHarmony,   // The answer is a series of messages, each of which names its channel.
  };

  Thinking thinking = Thinking::kNever;
  const ToolCallFormat* tools = nullptr;  // It is null if no tool may be called.
  std::vector<std::string> tool_names;
  bool parallel_calls = false;
  const ThinkingFormat* markers = &kThinkTags;  // They apply with kMayStart and kStarted.
};

// Returns the syntax of the answers to a chat whose rendered prompt is `prompt`.
OutputSyntax OutputSyntaxFor(const TextProcessor& text, const ToolChoice& tool_choice,
                             std::span<const Token> prompt);

}  // namespace rekindle
