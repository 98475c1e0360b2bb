// The ways in which model families set their reasoning apart from their answer. The parsers and the
// grammar all read these descriptions.
#pragma once

#include <string_view>

namespace rekindle {

// A model writes its reasoning between `start` `label` and `end`. The vocabulary may have a token
// for `start` and for `end`, while the label is ordinary text.
struct ThinkingFormat {
  std::string_view start;
  std::string_view label;
  std::string_view end;
};

// The format of Qwen, Nemotron and DeepSeek.
inline constexpr ThinkingFormat kThinkTags = {"<think>", "", "</think>"};
// The format of Gemma 4.
inline constexpr ThinkingFormat kThoughtChannel = {"<|channel>", "thought", "<channel|>"};

// In Harmony, the format of gpt-oss, an answer is a series of messages, each of which is
//
//   <|start|>assistant<|channel|>NAME<|message|>TEXT<|end|>
//
// The prompt ends with the first "assistant", and an end token takes the place of the last <|end|>.
// A tool call also names its recipient, as " to=NAME", before <|message|>.
namespace harmony {

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kEnd = "<|end|>";
inline constexpr std::string_view kReasoningChannel = "analysis";
inline constexpr std::string_view kAnswerChannel = "final";

}  // namespace harmony
}  // namespace rekindle
