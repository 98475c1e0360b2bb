#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "frontend/conversation/parsed_output.h"

namespace rekindle {

// Sorts the messages of an answer in Harmony into reasoning and text, as the answer arrives. A
// blank line separates two messages of one kind. A message to a tool, and anything that is not
// Harmony, is passed on as text with its markers. Not thread-safe.
class HarmonyParser {
 public:
  // If the answer is `constrained` by a grammar, its first text is its last message, whatever
  // markers that text spells.
  explicit HarmonyParser(bool constrained) : constrained_(constrained) {}

  static bool IsMarker(std::string_view text);

  // Appends to `reasoning` what is now certain to be reasoning, and returns what is now certain to
  // be text.
  std::string Push(std::string_view piece, std::string& reasoning);

  // Ends the answer, and adds what was held back to `out`. A header that was cut short is dropped.
  void Flush(ParsedOutput& out);

 private:
  enum class State : uint8_t { kHeader, kReasoning, kText };

  // These return whether the state has changed.
  bool ReadHeader(std::string& reasoning, std::string& text);
  bool ReadBody(std::string& out);

  bool constrained_;
  State state_ = State::kHeader;
  bool has_reasoning_ = false;
  bool has_text_ = false;
  std::string held_;  // The text that has arrived and has not been passed on yet.
};

}  // namespace rekindle
