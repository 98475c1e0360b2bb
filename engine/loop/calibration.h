// The timings from which an engine's rates start, before it has served anyone.
#pragma once

#include <map>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "core/base/status.h"

namespace rekindle {

// The quickest of several steps of each size, by its tokens. `time_step` runs one.
StatusOr<std::map<int, absl::Duration>> TimeFirstSteps(
    int max_tokens, absl::FunctionRef<StatusOr<absl::Duration>(int tokens)> time_step);

}  // namespace rekindle
