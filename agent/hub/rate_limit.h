#pragma once

#include <string>

#include "absl/time/time.h"

namespace rekindle::hub {

// How long a 429 asks its client to wait, given its headers RateLimit, such as `"api";r=0;t=55`,
// and Retry-After, in seconds. Zero if neither says.
absl::Duration TimeUntilReset(const std::string& rate_limit, const std::string& retry_after);

}  // namespace rekindle::hub
