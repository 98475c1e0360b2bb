#pragma once

#include <vector>

#include "cli/flags/flag.h"
#include "core/prices.h"

namespace rekindle {

std::vector<Flag> PriceFlags(Prices& prices, PowerModel& power);

}  // namespace rekindle
