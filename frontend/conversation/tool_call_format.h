// The ways in which model families write tool calls. The parser and the grammar both read these
// descriptions.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace rekindle {

// A model writes its calls as `marker` `opening` CALL [`separator` CALL]... `closing`, where each
// CALL is {"name": ..., "`arguments_key`": {...}}.
struct ToolCallFormat {
  std::string_view marker;
  std::string_view opening;
  std::string_view separator;
  std::string_view closing;
  std::string_view arguments_key;
  // If this is false, a call that starts the answer may leave the marker out.
  bool needs_marker = true;
  // Whether the chat template accepts only call ids of kShortCallIdLength letters and digits.
  bool short_ids = false;
  // Whether some models of the family, such as Qwen2.5-Coder, leave out the marker that the format
  // needs, and write bare JSON or a Markdown code block.
  bool marker_may_be_missing = false;
};

inline constexpr int kShortCallIdLength = 9;

inline constexpr auto kToolCallFormats = std::to_array<ToolCallFormat>({
    // The format of Qwen and Hermes.
    {"<tool_call>", "\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>", "arguments",
     /*needs_marker=*/true, /*short_ids=*/false, /*marker_may_be_missing=*/true},
    // Mistral's formats, for its SentencePiece tokenizers and for its Tekken tokenizer.
    {"[TOOL_CALLS]", " [", ", ", "]", "arguments", /*needs_marker=*/true, /*short_ids=*/true},
    {"[TOOL_CALLS]", "[", ", ", "]", "arguments", /*needs_marker=*/true, /*short_ids=*/true},
    // The format of Llama 3.
    {"<|python_tag|>", "", "; ", "", "parameters", /*needs_marker=*/false},
});

// Returns a random id for a call, which the format's chat template will accept in the next turn.
std::string NewCallId(const ToolCallFormat& format);

}  // namespace rekindle
