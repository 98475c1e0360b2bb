// Checks the kernels that only the families with a window or a recurrent state use.
#pragma once

#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/forward_check.h"
#include "engine/models/example_hybrid.h"

namespace rekindle {

// Returns small models that between them use those kernels of `program`, with its sizes of heads
// and in each of its formats. There are none if a dense model's check covers the program.
std::vector<HybridShape> HybridShapesLike(const Program& program);

// Returns a small model of each family, with the sizes of heads that the family has in use.
std::vector<HybridShape> AllHybridShapes(KvType kv_type);

Status CheckHybridKernels(Device& device, KvBlockFormat format, const HybridShape& shape,
                          CheckedKernels& checked);
// Is the first part of CheckHybridKernels(). It runs every operation, but only on short sequences.
Status CheckHybridBriefly(Device& device, KvBlockFormat format, const HybridShape& shape,
                          CheckedKernels& checked);

}  // namespace rekindle
