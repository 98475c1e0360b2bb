#pragma once

#include <memory>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/gpu.h"

namespace rekindle::cuda {

// Returns an error that names what the kernels cannot do for `shape`.
Status CheckShape(const ModelShape& shape);

StatusOr<std::unique_ptr<Backend>> NewBackend(const GpuInfo& gpu, const Network& network,
                                              const BackendLimits& limits);

}  // namespace rekindle::cuda
