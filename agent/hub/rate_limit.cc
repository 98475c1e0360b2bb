#include "agent/hub/rate_limit.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace rekindle::hub {
namespace {

uint32_t NumberOrZero(absl::string_view text) {
  uint32_t number = 0;
  return absl::SimpleAtoi(text, &number) ? number : 0;
}

}  // namespace

absl::Duration TimeUntilReset(const std::string& rate_limit, const std::string& retry_after) {
  uint32_t longest_s = NumberOrZero(retry_after);
  // Each quota gives the requests that remain as r, and the seconds until it is refilled as t.
  for (const absl::string_view quota : absl::StrSplit(rate_limit, ',')) {
    uint32_t remaining = 0;
    uint32_t reset_s = 0;
    for (absl::string_view parameter : absl::StrSplit(quota, ';')) {
      parameter = absl::StripAsciiWhitespace(parameter);
      if (absl::ConsumePrefix(&parameter, "r=")) remaining = NumberOrZero(parameter);
      if (absl::ConsumePrefix(&parameter, "t=")) reset_s = NumberOrZero(parameter);
    }
    if (remaining == 0) longest_s = std::max(longest_s, reset_s);
  }
  return absl::Seconds(longest_s);
}

}  // namespace rekindle::hub
