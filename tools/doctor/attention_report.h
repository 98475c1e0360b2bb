#pragma once

#include <vector>

#include "core/base/status.h"
#include "tools/doctor/attention_references.h"
#include "tools/doctor/report.h"
#include "tools/doctor/step_timer.h"

namespace rekindle::doctor {

// Times each kernel beside its reference, and then summarises the ratios for each title. A time is
// what a step gains by repeating the kernel on the same inputs, so a hardware cache may help it, as
// it may have helped the reference. With `shrinks`, the sizes are cut down so far that the times
// mean nothing.
Status ReportAttention(const StepTimer& timer, const std::vector<TimedAttention>& kernels,
                       bool shrinks, Report& report);

}  // namespace rekindle::doctor
