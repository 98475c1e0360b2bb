#pragma once

#include <string>

#include "absl/time/time.h"

namespace rekindle::hub {

// Returns how long a 429 response asks its client to wait, or zero if it does not say. The
// arguments are its headers: RateLimit, such as `"api";r=0;t=55`, and Retry-After, in seconds.
absl::Duration TimeUntilReset(const std::string& rate_limit, const std::string& retry_after);

}  // namespace rekindle::hub
