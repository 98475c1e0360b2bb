#pragma once

#include <memory>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cpu/simd_kernels.h"

namespace rekindle::cpu {

// Steps run on `limits.threads` threads of the backend's own, and block copies on one more.
// `network`'s weights must be packed for `simd`.
StatusOr<std::unique_ptr<Backend>> NewBackend(const SimdKernels& simd, const Network& network,
                                              const BackendLimits& limits);

}  // namespace rekindle::cpu
