#pragma once

#include <memory>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/gpu.h"

namespace rekindle::cuda {

StatusOr<std::unique_ptr<Backend>> NewBackend(const GpuInfo& gpu, const Model& model,
                                              const BackendLimits& limits);

}  // namespace rekindle::cuda
