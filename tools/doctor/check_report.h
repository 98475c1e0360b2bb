#pragma once

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/forward_check.h"
#include "tools/doctor/report.h"

namespace rekindle::doctor {

// Checks every kernel of `device`, reports each result, and returns the first failure. It goes on
// after a weight format has failed, so that one run shows which formats can be used.
// With `is_brief`, windows and states are checked only on short sequences.
Status ReportCheck(Device& device, KvBlockFormat layout, KvType kv_type, Report& report,
                   bool is_brief = false);

}  // namespace rekindle::doctor
