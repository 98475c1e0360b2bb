// The way to NVIDIA GPUs. It links nothing of CUDA: the backend is a module, librekindle_cuda.so
// beside the program, or the file that REKINDLE_CUDA_MODULE names. Thread-safe.
#pragma once

#include <memory>
#include <vector>

#include "core/base/status.h"
#include "engine/cuda/gpu.h"

namespace rekindle {

// The visible GPUs, at least one, or the reason why there is none to use. kNotFound means that
// the machine has no driver or no GPU; any other error, that a GPU may be going to waste.
StatusOr<std::vector<GpuInfo>> ListGpus();

// Fails if the GPU is too old for the kernels.
Status CheckArchitecture(const GpuInfo& gpu);

// Opens a GPU and checks every kernel that `kv_type` needs against a reference. An error names the
// kernel that differs, or says that the GPU is too old.
StatusOr<std::unique_ptr<Gpu>> OpenGpu(int index, KvType kv_type = KvType::k16Bit);

// For a caller that runs the checks itself.
StatusOr<std::unique_ptr<Gpu>> OpenGpuUnchecked(int index);

// The largest KV pool, in blocks, that fits what is free now: call it once the weights are
// uploaded. `limits.blocks` is ignored. Fails, giving the sizes, if not one block fits.
StatusOr<int> BlocksThatFit(const Gpu& gpu, const ModelShape& shape, const BackendLimits& limits);

}  // namespace rekindle
