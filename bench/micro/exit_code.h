#pragma once

#include <fmt/core.h>

#include <cstdio>

#include "core/base/status.h"

namespace rekindle {

// Returns what a benchmark's main() should return, after printing the error if there is one.
inline int ExitCode(const Status& status) {
  if (!status.ok()) fmt::print(stderr, "{}\n", Message(status));
  return status.ok() ? 0 : 1;
}

}  // namespace rekindle
