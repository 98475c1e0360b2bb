#pragma once

#include <memory>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cpu/simd_kernels.h"

namespace rekindle::cpu {

// Returns a backend that runs steps on `limits.threads` threads of its own, and block copies on one
// more. The weights of `model` must have been packed for `simd`.
StatusOr<std::unique_ptr<Backend>> NewBackend(const SimdKernels& simd, const Model& model,
                                              const BackendLimits& limits);

}  // namespace rekindle::cpu
