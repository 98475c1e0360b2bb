#include "agent/hub/names.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace rekindle::hub {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

bool IsIdPart(std::string_view text) {
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  const auto is_allowed = [&](char c) { return is_word(c) || c == '-' || c == '.'; };
  // A part may not contain "--", because the cache's folder names use that for the slash.
  return !text.empty() && text.size() <= 96 && is_word(text.front()) && is_word(text.back()) &&
         std::all_of(text.begin(), text.end(), is_allowed) && text.find("--") == kAbsent;
}

bool IsHex(std::string_view text) { return text.find_first_not_of("0123456789abcdef") == kAbsent; }

}  // namespace

bool IsModelId(std::string_view text) {
  const size_t slash = text.find('/');
  return IsIdPart(text.substr(0, slash)) && (slash == kAbsent || IsIdPart(text.substr(slash + 1)));
}

bool IsRevision(std::string_view text) {
  for (size_t slash = 0; (slash = text.find('/')) != kAbsent; text.remove_prefix(slash + 1)) {
    if (!IsFileName(text.substr(0, slash))) return false;
  }
  return IsFileName(text);
}

bool IsFileName(std::string_view text) {
  return !text.empty() && text.front() != '.' && text.find('/') == kAbsent &&
         std::none_of(text.begin(), text.end(), absl::ascii_iscntrl);
}

bool IsSha1(std::string_view text) { return text.size() == 40 && IsHex(text); }

bool IsSha256(std::string_view text) { return text.size() == 64 && IsHex(text); }

}  // namespace rekindle::hub
