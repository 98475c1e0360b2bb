#include "frontend/conversation/reasoning_parser.h"

#include <utility>

#include "frontend/conversation/marker_search.h"

namespace rekindle {

ReasoningParser::ReasoningParser(const OutputSyntax& syntax)
    : markers_(syntax.markers), opening_(std::string(markers_->start).append(markers_->label)) {
  if (syntax.thinking == OutputSyntax::Thinking::kNever) state_ = State::kDone;
  if (syntax.thinking == OutputSyntax::Thinking::kStarted) {
    state_ = State::kThinking;
    is_after_marker_ = true;
  }
}

std::string ReasoningParser::Push(std::string_view piece, std::string& reasoning) {
  held_ += piece;
  if (state_ == State::kStart) {
    if (MayBecomeMarker(held_, opening_)) return "";
    if (SkipLeadingSpace(held_).starts_with(opening_)) {
      TakeMarker(opening_, State::kThinking);
    } else {
      state_ = State::kDone;
    }
  }
  if (state_ == State::kThinking) {
    DropSpaceAfterMarker();
    if (!MoveTextBefore(markers_->end, held_, reasoning)) return "";
    TakeMarker(markers_->end, State::kDone);
  }
  DropSpaceAfterMarker();
  return std::exchange(held_, {});
}

void ReasoningParser::Flush(ParsedOutput& out) {
  // The answer may have been cut short between the first marker and its label.
  if (state_ == State::kStart && SkipLeadingSpace(held_).starts_with(markers_->start)) return;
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
