#include "frontend/conversation/reasoning_parser.h"

#include <utility>

#include "frontend/conversation/marker_search.h"
#include "frontend/conversation/model_output_format.h"

namespace rekindle {

ReasoningParser::ReasoningParser(OutputSyntax::Thinking thinking) {
  if (thinking == OutputSyntax::Thinking::kNever) state_ = State::kDone;
  if (thinking == OutputSyntax::Thinking::kStarted) {
    state_ = State::kThinking;
    is_after_marker_ = true;
  }
}

std::string ReasoningParser::Push(std::string_view piece, std::string& reasoning) {
  held_ += piece;
  if (state_ == State::kStart) {
    if (MayBecomeMarker(held_, kThinkingStart)) return "";
    if (SkipLeadingSpace(held_).starts_with(kThinkingStart)) {
      TakeMarker(kThinkingStart, State::kThinking);
    } else {
      state_ = State::kDone;
    }
  }
  if (state_ == State::kThinking) {
    DropSpaceAfterMarker();
    if (!MoveTextBefore(kThinkingEnd, held_, reasoning)) return "";
    TakeMarker(kThinkingEnd, State::kDone);
  }
  DropSpaceAfterMarker();
  return std::exchange(held_, {});
}

void ReasoningParser::Flush(ParsedOutput& out) {
  (state_ == State::kThinking ? out.reasoning : out.text) += std::exchange(held_, {});
}

void ReasoningParser::TakeMarker(std::string_view marker, State next) {
  held_.erase(0, held_.find(marker) + marker.size());
  state_ = next;
  is_after_marker_ = true;
}

void ReasoningParser::DropSpaceAfterMarker() {
  if (!is_after_marker_) return;
  held_.erase(0, held_.find_first_not_of(kWhiteSpace));
  is_after_marker_ = held_.empty();
}

}  // namespace rekindle
