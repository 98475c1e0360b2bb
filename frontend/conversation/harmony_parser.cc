#include "frontend/conversation/harmony_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "frontend/conversation/marker_search.h"
#include "frontend/conversation/thinking_format.h"

namespace rekindle {
namespace {

constexpr std::string_view kRecipient = " to=";
constexpr std::array kHeaderOpenings = {harmony::kChannel, harmony::kStart, kRecipient};
// This is enough for a role, a channel, a tool's name and a type. It bounds what is held back.
constexpr size_t kMaxHeaderBytes = 256;
// A message ends only if another follows, so a text that mentions <|end|> stays whole.
constexpr std::string_view kNextMessage = "<|end|><|start|>";

bool OpensHeader(std::string_view text) {
  return std::ranges::any_of(kHeaderOpenings,
                             [&](std::string_view opening) { return text.starts_with(opening); });
}

bool MayOpenHeader(std::string_view text) {
  return OpensHeader(text) || std::ranges::any_of(kHeaderOpenings, [&](std::string_view opening) {
           return opening.starts_with(text);
         });
}

}  // namespace

bool HarmonyParser::IsMarker(std::string_view text) {
  return text == harmony::kStart || text == harmony::kChannel || text == harmony::kConstrain ||
         text == harmony::kMessage || text == harmony::kEnd;
}

std::string HarmonyParser::Push(std::string_view piece, std::string& reasoning) {
  held_ += piece;
  std::string text;
  while (state_ == State::kHeader ? ReadHeader(reasoning, text)
                                  : ReadBody(state_ == State::kText ? text : reasoning)) {
  }
  return text;
}

bool HarmonyParser::ReadHeader(std::string& reasoning, std::string& text) {
  const std::string_view start = std::string_view(held_).substr(0, kMaxHeaderBytes);
  const size_t size = start.find(harmony::kMessage);
  const bool is_whole = size != start.npos;
  if (!is_whole && start.size() < kMaxHeaderBytes && MayOpenHeader(start)) return false;

  const std::string_view header = start.substr(0, size);
  state_ = State::kText;
  if (is_whole && OpensHeader(header) && header.find(kRecipient) == header.npos) {
    const std::string channel = fmt::format("{}{}", harmony::kChannel, harmony::kReasoningChannel);
    if (header.find(channel) != header.npos) state_ = State::kReasoning;
    held_.erase(0, size + harmony::kMessage.size());
  }
  const bool is_text = state_ == State::kText;
  if (std::exchange(is_text ? has_text_ : has_reasoning_, true)) {
    (is_text ? text : reasoning) += "\n\n";
  }
  return true;
}

bool HarmonyParser::ReadBody(std::string& out) {
  if (constrained_ && state_ == State::kText) {
    out += std::exchange(held_, {});
    return false;
  }
  if (!MoveTextBefore(kNextMessage, held_, out)) return false;
  held_.erase(0, held_.find(kNextMessage) + harmony::kEnd.size());
  state_ = State::kHeader;
  return true;
}

void HarmonyParser::Flush(ParsedOutput& out) {
  std::string rest = std::exchange(held_, {});
  if (state_ == State::kHeader && OpensHeader(rest)) return;
  if (rest.ends_with(harmony::kEnd)) rest.resize(rest.size() - harmony::kEnd.size());
  (state_ == State::kReasoning ? out.reasoning : out.text) += rest;
}

}  // namespace rekindle
