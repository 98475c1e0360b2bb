// Estimates a machine's figures with 8-bit KV from those with 16-bit KV.
#pragma once

#include "core/base/status.h"
#include "engine/program/kv_layout.h"
#include "tools/simulate/hardware_profile.h"

namespace rekindle {

// Converts the profile's figures to KV of `type`, unless they are for that type already. Fails if
// they would have to go from 8 bits to 16.
Status UseKvType(KvType type, HardwareProfile& hardware);

}  // namespace rekindle
