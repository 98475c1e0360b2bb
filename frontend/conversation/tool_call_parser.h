#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "frontend/conversation/output_syntax.h"
#include "frontend/conversation/parsed_output.h"

namespace rekindle {

// Separates the tool calls in a model's answer from its text, as the answer arrives. A call is
// returned only once it is complete, and a malformed call is returned as text. The white space
// around markers is dropped, because chat templates write it again. Not thread-safe.
class ToolCallParser {
 public:
  // `syntax` must outlive this object. In an answer that is `constrained` by a grammar, JSON that
  // lacks a required marker is never read as a call. Such JSON is either the answer that the
  // request asked for, or text to which no tool's schema was applied.
  ToolCallParser(const OutputSyntax& syntax, bool constrained);

  // Both add to `out` the text and calls that are now certain. Flush() ends the answer.
  void Push(std::string_view piece, ParsedOutput& out);
  void Flush(ParsedOutput& out);

  int call_count() const { return call_count_; }

 private:
  enum class State : uint8_t { kAnswerStart, kText, kCall, kAfterCall };

  // How the latest call began, which decides what may close it.
  struct Opening {
    bool unmarked = false;  // Whether the model left the format's marker out.
    bool in_fence = false;  // Whether a Markdown code block is open.
    bool in_list = false;   // Whether a JSON list is open.
  };

  // The progress of the search through `held_` for the brace that ends a call.
  struct Scan {
    size_t position = 0;
    size_t start = 0;  // The position of the call's opening brace, once `depth` is positive.
    int depth = 0;
    bool in_string = false;
    bool escaped = false;
  };

  // Each of these consumes what it can of `held_`. It returns true if the parser can go on, and
  // false if it needs more text.
  bool Advance(ParsedOutput& out);
  bool ReadAnswerStart();
  bool ReadText(ParsedOutput& out);
  bool ReadCall(ParsedOutput& out);
  bool ReadAfterCall();

  // Begins a call if `held_` starts like one without its marker. Returns whether it did, or nothing
  // if only more text can tell.
  std::optional<bool> TryUnmarkedCall();

  // Returns false if `json` is no valid call. If the request forbids parallel calls, a valid call
  // after the first is dropped.
  bool AddCall(std::string_view json, ParsedOutput& out);

  // These change the state and return true, so that a Read...() method can return their result.
  bool GiveUpCall(ParsedOutput& out);
  bool BeginCall(size_t position);
  bool MoveTo(State state, bool skip_space);

  const OutputSyntax* syntax_;
  bool reads_unmarked_calls_;
  Opening opening_;
  State state_ = State::kAnswerStart;
  bool skips_space_ = false;  // Whether white space is being dropped after a call.
  std::string held_;          // The text that has arrived and has not been returned yet.
  Scan scan_;
  int call_count_ = 0;
};

}  // namespace rekindle
