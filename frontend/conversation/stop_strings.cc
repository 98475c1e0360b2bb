#include "frontend/conversation/stop_strings.h"

#include <algorithm>
#include <utility>

namespace rekindle {

std::string StopStrings::Push(std::string_view piece, bool may_stop) {
  const size_t old_size = held_.size();
  held_ += piece;
  stopped_ = may_stop && CutAtStop(old_size);
  if (stopped_) return Flush();
  size_t certain = 0;
  while (certain < held_.size() && !StartsAStop(std::string_view(held_).substr(certain))) ++certain;
  std::string text = held_.substr(0, certain);
  held_.erase(0, certain);
  return text;
}

std::string StopStrings::Flush() { return std::exchange(held_, {}); }

bool StopStrings::CutAtStop(size_t old_size) {
  constexpr size_t kNone = std::string::npos;
  // The end and then the start of the best match so far.
  std::pair<size_t, size_t> first = {kNone, kNone};
  for (const std::string& stop : stops_) {
    const size_t start = held_.find(stop, old_size - std::min(old_size, stop.size() - 1));
    if (start != kNone) first = std::min(first, {start + stop.size(), start});
  }
  if (first.first == kNone) return false;
  held_.resize(include_stop_ ? first.first : first.second);
  return true;
}

bool StopStrings::StartsAStop(std::string_view text) const {
  return std::ranges::any_of(stops_, [text](const std::string& stop) {
    return stop.size() > text.size() && stop.starts_with(text);
  });
}

}  // namespace rekindle
