#pragma once

#include <memory>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/gpu.h"

namespace rekindle::cuda {

// Refuses by name a shape that the kernels lack.
Status CheckShape(const ModelShape& shape);

StatusOr<std::unique_ptr<Backend>> NewBackend(const GpuInfo& gpu, const Network& network,
                                              const BackendLimits& limits);

}  // namespace rekindle::cuda
