#include "frontend/conversation/tool_call_parser.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "frontend/conversation/marker_search.h"
#include "frontend/json/json.h"
#include "frontend/json/request_field.h"

namespace rekindle {
namespace {

constexpr std::string_view kFence = "```";

// Takes expected words, with any white space between them, from the start of a text that is still
// arriving.
struct Lookahead {
  bool Take(std::string_view word) {
    needs_more = needs_more || MayBecomeMarker(rest, word);
    if (!SkipLeadingSpace(rest).starts_with(word)) return false;
    rest = SkipLeadingSpace(rest).substr(word.size());
    return true;
  }

  std::string_view rest;
  bool needs_more = false;  // Whether more text could complete a word that Take() did not find.
};

}  // namespace

ToolCallParser::ToolCallParser(const OutputSyntax& syntax, bool constrained)
    : syntax_(&syntax),
      reads_unmarked_calls_(!constrained && syntax.tools != nullptr &&
                            syntax.tools->marker_may_be_missing) {}

void ToolCallParser::Push(std::string_view piece, ParsedOutput& out) {
  held_ += piece;
  while (Advance(out)) {
  }
}

void ToolCallParser::Flush(ParsedOutput& out) {
  // Text that is held after a call is an unfinished closing tag, and is dropped. If it has a brace,
  // it is the start of another call, and is kept as text.
  if (state_ == State::kAfterCall && held_.find('{') == held_.npos) held_.clear();
  out.text += std::exchange(held_, {});
}

bool ToolCallParser::Advance(ParsedOutput& out) {
  if (skips_space_) held_.erase(0, held_.find_first_not_of(kWhiteSpace));
  if (held_.empty()) return false;
  skips_space_ = false;
  switch (state_) {
    case State::kAnswerStart:
      return ReadAnswerStart();
    case State::kText:
      return ReadText(out);
    case State::kCall:
      return ReadCall(out);
    case State::kAfterCall:
      return ReadAfterCall();
  }
  return false;
}

bool ToolCallParser::ReadAnswerStart() {
  // A call without its marker is recognised only at the start of the answer, because JSON that
  // follows prose is as likely to be an example as a call.
  if (reads_unmarked_calls_) {
    const std::optional<bool> began = TryUnmarkedCall();
    return began.has_value() && (*began || MoveTo(State::kText, false));
  }
  if (syntax_->tools == nullptr || syntax_->tools->needs_marker) return MoveTo(State::kText, false);
  if (MayBecomeMarker(held_, "{")) return false;
  return SkipLeadingSpace(held_).starts_with('{') ? BeginCall(0) : MoveTo(State::kText, false);
}

bool ToolCallParser::ReadText(ParsedOutput& out) {
  if (syntax_->tools == nullptr) {
    out.text += std::exchange(held_, {});
    return false;
  }
  const std::string_view marker = syntax_->tools->marker;
  if (!MoveTextBefore(marker, held_, out.text)) return false;
  opening_ = {};
  return BeginCall(held_.find(marker) + marker.size());
}

bool ToolCallParser::ReadCall(ParsedOutput& out) {
  for (; scan_.position < held_.size(); ++scan_.position) {
    const char byte = held_[scan_.position];
    if (scan_.in_string) {
      if (!std::exchange(scan_.escaped, !scan_.escaped && byte == '\\')) {
        scan_.in_string = byte != '"';
      }
    } else if (byte == '{') {
      if (scan_.depth++ == 0) scan_.start = scan_.position;
    } else if (scan_.depth == 0) {
      if (byte != '[' && kWhiteSpace.find(byte) == kWhiteSpace.npos) return GiveUpCall(out);
    } else if (byte == '"') {
      scan_.in_string = true;
    } else if (byte == '}' && --scan_.depth == 0) {
      const size_t size = ++scan_.position - scan_.start;
      if (!AddCall(std::string_view(held_).substr(scan_.start, size), out)) {
        return GiveUpCall(out);
      }
      held_.erase(0, scan_.position);
      return MoveTo(State::kAfterCall, true);
    }
  }
  return false;
}

bool ToolCallParser::ReadAfterCall() {
  if (held_.starts_with('{')) return BeginCall(0);
  const std::string_view list_end = opening_.in_list ? "]" : "";
  const std::string_view fence_end = opening_.in_fence ? kFence : "";
  for (const std::string_view end :
       {SkipLeadingSpace(syntax_->tools->closing), {","}, {";"}, list_end, fence_end}) {
    if (MayBecomeMarker(held_, end)) return false;
    if (end.empty() || !held_.starts_with(end)) continue;
    held_.erase(0, end.size());
    if (end == list_end) opening_.in_list = false;
    if (end == fence_end) opening_.in_fence = false;
    return MoveTo(State::kAfterCall, true);
  }
  const std::optional<bool> began = opening_.unmarked ? TryUnmarkedCall() : false;
  return began.has_value() && (*began || MoveTo(State::kText, false));
}

std::optional<bool> ToolCallParser::TryUnmarkedCall() {
  Lookahead ahead{held_};
  const bool in_fence = ahead.Take(kFence);
  if (in_fence && !ahead.Take("json")) ahead.Take("xml");
  const bool in_list = ahead.Take("[");
  const size_t position = held_.size() - ahead.rest.size();
  // The first key is checked now, so that other JSON can be streamed without waiting for its end.
  if (!ahead.Take("{") || !(ahead.Take(R"("name")") || ahead.Take(R"("arguments")"))) {
    return ahead.needs_more ? std::nullopt : std::optional(false);
  }
  opening_ = {.unmarked = true, .in_fence = in_fence || opening_.in_fence, .in_list = in_list};
  return BeginCall(position);
}

bool ToolCallParser::AddCall(std::string_view json, ParsedOutput& out) {
  const StatusOr<std::shared_ptr<const OrderedJson>> parsed = ParseJsonBody(json);
  if (!parsed.ok()) return false;
  Status error;
  const RequestField call(**parsed, error);
  const std::string name(call["name"].Required().String().value_or(""));
  const RequestField arguments =
      call["arguments"].present() ? call["arguments"] : call["parameters"];
  if (!error.ok() || (arguments.present() && !arguments.json().is_object())) return false;
  // Without a marker, JSON could also be an ordinary answer or a tool's definition. So it counts as
  // a call only if it has a call's keys and names one of the request's tools.
  if (opening_.unmarked && (!call["arguments"].present() || (*parsed)->size() != 2)) return false;
  if ((opening_.unmarked || !syntax_->tools->needs_marker) &&
      (!arguments.present() || std::ranges::count(syntax_->tool_names, name) == 0)) {
    return false;
  }
  if (call_count_ > 0 && !syntax_->parallel_calls) return true;
  out.calls.push_back({call_count_++, NewCallId(*syntax_->tools), name,
                       arguments.present() ? arguments.json().dump() : "{}"});
  return true;
}

bool ToolCallParser::GiveUpCall(ParsedOutput& out) {
  out.text.append(held_, 0, scan_.position);
  held_.erase(0, scan_.position);
  return MoveTo(State::kText, false);
}

bool ToolCallParser::BeginCall(size_t position) {
  scan_ = {.position = position};
  return MoveTo(State::kCall, false);
}

bool ToolCallParser::MoveTo(State state, bool skip_space) {
  state_ = state;
  skips_space_ = skip_space;
  return true;
}

}  // namespace rekindle
