#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/conversation/model_output_format.h"

namespace rekindle::openai {

// What one request's answers may hold besides text.
struct OutputSyntax {
  enum class Thinking : uint8_t { kNever, kMayStart, kStarted };  // kStarted: by the prompt.

  Thinking thinking = Thinking::kNever;
  const ToolCallFormat* tools = nullptr;  // Null if none may be called.
  std::vector<std::string> tool_names;
  bool parallel_calls = false;
};

struct ToolCall {
  int index = 0;  // Among its answer's.
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object.
};

// The texts are valid UTF-8, possibly empty.
struct ParsedOutput {
  std::string text;
  std::string reasoning;
  std::vector<ToolCall> calls;
};

// Splits an answer into thinking, text and calls as it arrives. The white space around markers is
// dropped, since templates write it again. A call comes whole; a malformed one stays text.
class OutputParser {
 public:
  // `syntax` must outlive this. In a `constrained` answer, a call is never read from JSON that
  // lacks the format's marker: that JSON is the answer that was asked for, or has escaped a tool's
  // schema.
  OutputParser(const OutputSyntax& syntax, bool constrained);

  // Each adds what is now certain to `parts`. Flush() ends the answer.
  void Push(std::string_view piece, ParsedOutput& parts);
  void Flush(ParsedOutput& parts);

  bool IsMarker(std::string_view text) const;
  int call_count() const { return call_count_; }

 private:
  enum class Place : uint8_t { kStart, kThinking, kAnswerStart, kText, kCall, kAfterCall };

  // How the latest call began, and what remains to be closed of that.
  struct Opening {
    bool unmarked = false;  // The format's marker was left out.
    bool in_fence = false;  // Of a Markdown code block.
    bool in_list = false;
  };

  // Follows the brackets and strings of a call, from the start of `held_`.
  struct Scan {
    size_t position = 0;
    size_t start = 0;  // Of the object, once `depth` is positive.
    int depth = 0;
    bool in_string = false;
    bool escaped = false;
  };

  // Each takes from `held_`, and returns whether it has moved to another place.
  bool Advance(ParsedOutput& parts);
  bool ReadStart();
  bool ReadThinking(ParsedOutput& parts);
  bool ReadAnswerStart();
  bool ReadText(ParsedOutput& parts);
  bool ReadCall(ParsedOutput& parts);
  bool ReadAfterCall();

  // Begins a call if `held_` starts like one without its marker. Returns whether it did, or nothing
  // if only more text can tell.
  std::optional<bool> TryUnmarkedCall();

  // Moves the text before `marker` to `out`. Returns whether `held_` now starts with the marker.
  bool PassUntil(std::string_view marker, std::string& out);
  bool AddCall(std::string_view json, ParsedOutput& parts);
  bool GiveUpCall(ParsedOutput& parts);
  bool BeginCall(size_t position);
  bool MoveTo(Place place, bool skip_space);

  const OutputSyntax* syntax_;
  bool reads_unmarked_calls_;
  Opening opening_;
  Place place_ = Place::kStart;
  bool skips_space_ = false;
  std::string held_;
  Scan scan_;
  int call_count_ = 0;
};

}  // namespace rekindle::openai
