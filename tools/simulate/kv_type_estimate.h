// Estimates a machine's figures with 8-bit KV from those with 16.
#pragma once

#include "core/base/status.h"
#include "engine/kv_type.h"
#include "tools/simulate/hardware_profile.h"

namespace rekindle {

// Changes nothing if the figures are for `type` already. Fails if they are for 8 bits and it is
// not.
Status UseKvType(KvType type, HardwareProfile& hardware);

}  // namespace rekindle
