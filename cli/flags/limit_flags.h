#pragma once

#include <vector>

#include "cli/flags/api_flags.h"
#include "cli/flags/flag.h"

namespace rekindle {

// What the API's clients may send, and how slowly.
std::vector<Flag> LimitFlags(ApiSettings& to);

}  // namespace rekindle
