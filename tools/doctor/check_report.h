#pragma once

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/forward_check.h"
#include "tools/doctor/report.h"

namespace rekindle::doctor {

// Checks every kernel of `device`, reports each result, and returns the first failure. It goes on
// after a weight format has failed, so that one run shows which formats can be used.
Status ReportCheck(Device& device, KvBlockFormat layout, KvType kv_type, Report& report);

}  // namespace rekindle::doctor
