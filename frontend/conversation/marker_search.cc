#include "frontend/conversation/marker_search.h"

#include <algorithm>
#include <cstddef>

namespace rekindle {
namespace {

// The most white space that is held back in case a marker follows. Without a limit, an answer of
// only white space would be scanned again in full for each token.
constexpr size_t kMaxHeldSpace = 64;

}  // namespace

std::string_view SkipLeadingSpace(std::string_view text) {
  return text.substr(std::min({text.size(), text.find_first_not_of(kWhiteSpace), kMaxHeldSpace}));
}

bool MayBecomeMarker(std::string_view held, std::string_view marker) {
  const std::string_view rest = SkipLeadingSpace(held);
  return rest.size() < marker.size() && marker.starts_with(rest);
}

bool MoveTextBefore(std::string_view marker, std::string& held, std::string& out) {
  const size_t found = held.find(marker);
  size_t end = found;
  if (found == held.npos) {
    end = held.size() - std::min(held.size(), marker.size());
    while (!marker.starts_with(std::string_view(held).substr(end))) ++end;
  }
  for (size_t spaces = 0; spaces < kMaxHeldSpace && end > 0; ++spaces, --end) {
    if (kWhiteSpace.find(held[end - 1]) == kWhiteSpace.npos) break;
  }
  out.append(held, 0, end);
  held.erase(0, end);
  return found != held.npos;
}

}  // namespace rekindle
