#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "frontend/conversation/output_syntax.h"
#include "frontend/conversation/parsed_output.h"

namespace rekindle {

// Separates the reasoning at the start of a model's answer, between markers such as <think> and
// </think>, from the rest, as the answer arrives. The white space around the markers is dropped,
// because chat templates write it again. Not thread-safe.
class ReasoningParser {
 public:
  explicit ReasoningParser(const OutputSyntax& syntax);

  // Appends to `reasoning` what is now certain to be reasoning, and returns what is now certain to
  // come after it.
  std::string Push(std::string_view piece, std::string& reasoning);

  // Ends the answer, and adds what was held back to the reasoning or the text of `out`.
  void Flush(ParsedOutput& out);

 private:
  enum class State : uint8_t { kStart, kThinking, kDone };

  // Drops `held_` up to the end of `marker`, which it must contain.
  void TakeMarker(std::string_view marker, State next);
  void DropSpaceAfterMarker();

  const ThinkingFormat* markers_;
  std::string opening_;  // The first marker with its label.
  State state_ = State::kStart;
  bool is_after_marker_ = false;  // Whether only white space has followed the last marker.
  std::string held_;              // The text that has arrived and has not been returned yet.
};

}  // namespace rekindle
