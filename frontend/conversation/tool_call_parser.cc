#include "frontend/conversation/tool_call_parser.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "frontend/json/request_field.h"
#include "frontend/openai/tool_fields.h"

namespace rekindle::openai {
namespace {

constexpr std::string_view kSpace = " \n\r\t";
constexpr std::string_view kFence = "```";
// More is passed on, or an answer of nothing else would be read again at each token.
constexpr size_t kMaxHeldSpace = 64;

// No further than could have been held, so that it does not matter how the text arrived.
std::string_view TrimFront(std::string_view text) {
  return text.substr(std::min({text.size(), text.find_first_not_of(kSpace), kMaxHeldSpace}));
}

// Whether more text could make `held` white space and then `marker`.
bool MayBecome(std::string_view held, std::string_view marker) {
  const std::string_view rest = TrimFront(held);
  return rest.size() < marker.size() && marker.starts_with(rest);
}

// Reads words, with any white space between them, from the start of a text that is still arriving.
struct Lookahead {
  bool Take(std::string_view word) {
    needs_more = needs_more || MayBecome(rest, word);
    if (!TrimFront(rest).starts_with(word)) return false;
    rest = TrimFront(rest).substr(word.size());
    return true;
  }

  std::string_view rest;
  bool needs_more = false;  // A word that was not there may yet come.
};

}  // namespace

OutputParser::OutputParser(const OutputSyntax& syntax, bool constrained)
    : syntax_(&syntax),
      reads_unmarked_calls_(!constrained && syntax.tools != nullptr &&
                            syntax.tools->marker_may_be_missing) {
  if (syntax.thinking == OutputSyntax::Thinking::kNever) MoveTo(Place::kAnswerStart, false);
  if (syntax.thinking == OutputSyntax::Thinking::kStarted) MoveTo(Place::kThinking, true);
}

void OutputParser::Push(std::string_view piece, ParsedOutput& parts) {
  held_ += piece;
  while (Advance(parts)) {
  }
}

void OutputParser::Flush(ParsedOutput& parts) {
  // What is held after a call is part of a closing mark, unless another call was cut off.
  if (place_ == Place::kAfterCall && held_.find('{') == held_.npos) held_.clear();
  (place_ == Place::kThinking ? parts.reasoning : parts.text) += std::exchange(held_, {});
}

bool OutputParser::IsMarker(std::string_view text) const {
  if (text == kThinkingStart || text == kThinkingEnd) {
    return syntax_->thinking != OutputSyntax::Thinking::kNever;
  }
  return syntax_->tools != nullptr && text == syntax_->tools->marker;
}

bool OutputParser::Advance(ParsedOutput& parts) {
  if (skips_space_) held_.erase(0, held_.find_first_not_of(kSpace));
  if (held_.empty()) return false;
  skips_space_ = false;
  switch (place_) {
    case Place::kStart:
      return ReadStart();
    case Place::kThinking:
      return ReadThinking(parts);
    case Place::kAnswerStart:
      return ReadAnswerStart();
    case Place::kText:
      return ReadText(parts);
    case Place::kCall:
      return ReadCall(parts);
    case Place::kAfterCall:
      return ReadAfterCall();
  }
  return false;
}

bool OutputParser::ReadStart() {
  if (MayBecome(held_, kThinkingStart)) return false;
  if (!TrimFront(held_).starts_with(kThinkingStart)) return MoveTo(Place::kAnswerStart, false);
  held_.erase(0, held_.find(kThinkingStart) + kThinkingStart.size());
  return MoveTo(Place::kThinking, true);
}

bool OutputParser::ReadThinking(ParsedOutput& parts) {
  if (!PassUntil(kThinkingEnd, parts.reasoning)) return false;
  held_.erase(0, held_.find(kThinkingEnd) + kThinkingEnd.size());
  return MoveTo(Place::kAnswerStart, true);
}

bool OutputParser::ReadAnswerStart() {
  // Only here, because JSON that follows prose is as likely an example as a call.
  if (reads_unmarked_calls_) {
    const std::optional<bool> began = TryUnmarkedCall();
    return began.has_value() && (*began || MoveTo(Place::kText, false));
  }
  if (syntax_->tools == nullptr || syntax_->tools->needs_marker) return MoveTo(Place::kText, false);
  if (MayBecome(held_, "{")) return false;
  return TrimFront(held_).starts_with('{') ? BeginCall(0) : MoveTo(Place::kText, false);
}

bool OutputParser::ReadText(ParsedOutput& parts) {
  if (syntax_->tools == nullptr) {
    parts.text += std::exchange(held_, {});
    return false;
  }
  const std::string_view marker = syntax_->tools->marker;
  if (!PassUntil(marker, parts.text)) return false;
  opening_ = {};
  return BeginCall(held_.find(marker) + marker.size());
}

bool OutputParser::ReadCall(ParsedOutput& parts) {
  for (; scan_.position < held_.size(); ++scan_.position) {
    const char byte = held_[scan_.position];
    if (scan_.in_string) {
      if (!std::exchange(scan_.escaped, !scan_.escaped && byte == '\\')) {
        scan_.in_string = byte != '"';
      }
    } else if (byte == '{') {
      if (scan_.depth++ == 0) scan_.start = scan_.position;
    } else if (scan_.depth == 0) {
      if (byte != '[' && kSpace.find(byte) == kSpace.npos) return GiveUpCall(parts);
    } else if (byte == '"') {
      scan_.in_string = true;
    } else if (byte == '}' && --scan_.depth == 0) {
      const size_t size = ++scan_.position - scan_.start;
      if (!AddCall(std::string_view(held_).substr(scan_.start, size), parts)) {
        return GiveUpCall(parts);
      }
      held_.erase(0, scan_.position);
      return MoveTo(Place::kAfterCall, true);
    }
  }
  return false;
}

bool OutputParser::ReadAfterCall() {
  if (held_.starts_with('{')) return BeginCall(0);
  const std::string_view list_end = opening_.in_list ? "]" : "";
  const std::string_view fence_end = opening_.in_fence ? kFence : "";
  for (const std::string_view end :
       {TrimFront(syntax_->tools->closing), {","}, {";"}, list_end, fence_end}) {
    if (MayBecome(held_, end)) return false;
    if (end.empty() || !held_.starts_with(end)) continue;
    held_.erase(0, end.size());
    if (end == list_end) opening_.in_list = false;
    if (end == fence_end) opening_.in_fence = false;
    return MoveTo(Place::kAfterCall, true);
  }
  const std::optional<bool> began = opening_.unmarked ? TryUnmarkedCall() : false;
  return began.has_value() && (*began || MoveTo(Place::kText, false));
}

std::optional<bool> OutputParser::TryUnmarkedCall() {
  Lookahead ahead{held_};
  const bool in_fence = ahead.Take(kFence);
  if (in_fence && !ahead.Take("json")) ahead.Take("xml");
  const bool in_list = ahead.Take("[");
  const size_t position = held_.size() - ahead.rest.size();
  // Looking at the first key lets an answer that is other JSON stream without waiting for its end.
  if (!ahead.Take("{") || !(ahead.Take(R"("name")") || ahead.Take(R"("arguments")"))) {
    return ahead.needs_more ? std::nullopt : std::optional(false);
  }
  opening_ = {.unmarked = true, .in_fence = in_fence || opening_.in_fence, .in_list = in_list};
  return BeginCall(position);
}

bool OutputParser::PassUntil(std::string_view marker, std::string& out) {
  const size_t found = held_.find(marker);
  size_t end = found;
  if (found == held_.npos) {
    end = held_.size() - std::min(held_.size(), marker.size());
    while (!marker.starts_with(std::string_view(held_).substr(end))) ++end;
  }
  for (size_t spaces = 0; spaces < kMaxHeldSpace && end > 0; ++spaces, --end) {
    if (kSpace.find(held_[end - 1]) == kSpace.npos) break;
  }
  out.append(held_, 0, end);
  held_.erase(0, end);
  return found != held_.npos;
}

bool OutputParser::AddCall(std::string_view json, ParsedOutput& parts) {
  const StatusOr<std::shared_ptr<const Json>> parsed = ParseBody(json);
  if (!parsed.ok()) return false;
  Status error;
  const RequestField call(**parsed, error);
  const std::string name(call["name"].Required().String().value_or(""));
  const RequestField arguments =
      call["arguments"].present() ? call["arguments"] : call["parameters"];
  if (!error.ok() || (arguments.present() && !arguments.json().is_object())) return false;
  // Without a marker, only these tell a call from an answer in JSON or from a tool's definition.
  if (opening_.unmarked && (!call["arguments"].present() || (*parsed)->size() != 2)) return false;
  if ((opening_.unmarked || !syntax_->tools->needs_marker) &&
      (!arguments.present() || std::ranges::count(syntax_->tool_names, name) == 0)) {
    return false;
  }
  if (call_count_ > 0 && !syntax_->parallel_calls) return true;
  parts.calls.push_back({call_count_++, NewCallId(*syntax_->tools), name,
                         arguments.present() ? arguments.json().dump() : "{}"});
  return true;
}

bool OutputParser::GiveUpCall(ParsedOutput& parts) {
  parts.text.append(held_, 0, scan_.position);
  held_.erase(0, scan_.position);
  return MoveTo(Place::kText, false);
}

bool OutputParser::BeginCall(size_t position) {
  scan_ = {.position = position};
  return MoveTo(Place::kCall, false);
}

bool OutputParser::MoveTo(Place place, bool skip_space) {
  place_ = place;
  skips_space_ = skip_space;
  return true;
}

}  // namespace rekindle::openai
