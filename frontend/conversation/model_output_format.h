// How a model writes tool calls and its thinking.
#pragma once

#include <array>
#include <string_view>

#include "frontend/chat_template/chat_template.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {

inline constexpr std::string_view kThinkingStart = "<think>";
inline constexpr std::string_view kThinkingEnd = "</think>";

// Calls are written as `marker` `opening` CALL [`separator` CALL]... `closing`, and a CALL as
// {"name": ..., "`arguments_key`": {...}}.
struct ToolCallFormat {
  std::string_view marker;
  std::string_view opening;
  std::string_view separator;
  std::string_view closing;
  std::string_view arguments_key;
  bool needs_marker = true;  // If not, an answer that starts with a call needs none.
  bool short_ids = false;    // The template takes only ids of nine letters and digits.
  // Some models of the family, such as Qwen2.5-Coder, leave the marker out and write bare or fenced
  // JSON.
  bool marker_may_be_missing = false;
};

inline constexpr auto kToolCallFormats = std::to_array<ToolCallFormat>({
    // Qwen and Hermes.
    {"<tool_call>", "\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>", "arguments",
     /*needs_marker=*/true, /*short_ids=*/false, /*marker_may_be_missing=*/true},
    // Mistral, with a SentencePiece tokenizer and with Tekken.
    {"[TOOL_CALLS]", " [", ", ", "]", "arguments", /*needs_marker=*/true, /*short_ids=*/true},
    {"[TOOL_CALLS]", "[", ", ", "]", "arguments", /*needs_marker=*/true, /*short_ids=*/true},
    // Llama 3.
    {"<|python_tag|>", "", "; ", "", "parameters", /*needs_marker=*/false},
});

struct ModelOutputFormat {
  const ToolCallFormat* tools = nullptr;  // Static. Null if the format is none that we know.
  bool thinks = false;
};

// Has the template write a call, and sees what comes out.
ModelOutputFormat DetectOutputFormat(const ChatTemplate& chat_template, const Tokenizer& tokenizer);

}  // namespace rekindle
