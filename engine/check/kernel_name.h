#pragma once

#include <string>

#include "engine/program/program.h"

namespace rekindle {

// Returns the name under which checks report an operation of `program`, for a row that is decoded
// or for one that is prefilled.
std::string KernelName(const Program& program, const Op& op, bool decodes);

}  // namespace rekindle
