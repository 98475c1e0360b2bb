// The input is a RateLimit header, a NUL, and a Retry-After header.
#include "agent/hub/rate_limit.h"

#include "core/base/status.h"
#include "tests/fuzz/targets/targets.h"

namespace rekindle::fuzz {
namespace {

bool RunRateLimit(std::string_view input) {
  const auto [first, second] = Halves(input);
  const std::string quotas(first);
  const std::string retry_after(second);
  const absl::Duration wait = hub::TimeUntilReset(quotas, retry_after);
  REKINDLE_CHECK(wait >= hub::TimeUntilReset("", retry_after) && wait < absl::InfiniteDuration());
  REKINDLE_CHECK(wait == hub::TimeUntilReset(quotas + R"(,"other";r=1;t=999999)", retry_after));
  return wait > absl::ZeroDuration();
}

std::vector<std::string> RateLimitSeeds() {
  return {R"("api";r=0;t=55)", R"("pages";r=3;t=9, "api";r=0;t=300)", std::string(1, '\0') + "20"};
}

}  // namespace

Target RateLimit() { return {"rate-limit", RunRateLimit, RateLimitSeeds}; }

}  // namespace rekindle::fuzz
