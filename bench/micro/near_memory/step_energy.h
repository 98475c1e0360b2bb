#pragma once

#include "tools/simulate/near_memory.h"

namespace rekindle {

// Returns the energy that a GPU and its near-memory unit use for a step that is split as `offload`
// says, and that would take `plain_s` on the GPU alone.
inline double StepJoules(const HardwareProfile& hardware, const OffloadPlan& offload,
                         double plain_s) {
  const NearMemory& unit = hardware.near_memory;
  const double waiting_s = unit.kind == NearMemory::Kind::kInMemory ? offload.unit_s : 0;
  return static_cast<double>(unit.gpu_watts) * (plain_s - offload.saved_s - waiting_s) +
         static_cast<double>(unit.gpu_waiting_watts) * waiting_s +
         static_cast<double>(unit.watts) / GpusPerUnit(hardware) * offload.unit_s;
}

}  // namespace rekindle
