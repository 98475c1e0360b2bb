// Finds and opens NVIDIA GPUs. The program links nothing of CUDA: these functions load the backend
// as a module, which is librekindle_cuda.so beside the program, or the file that
// REKINDLE_CUDA_MODULE names. Thread-safe.
#pragma once

#include <memory>
#include <vector>

#include "core/base/status.h"
#include "engine/check/kernel_check.h"
#include "engine/cuda/gpu.h"

namespace rekindle {

// Returns at least one GPU, or the reason why there is none. kNotFound means that the machine has
// no driver or no GPU. Any other error means that it may have a GPU which cannot be used.
StatusOr<std::vector<GpuInfo>> ListGpus();

// Fails if the GPU is too old for the kernels.
Status CheckArchitecture(const GpuInfo& gpu);

// Opens a GPU and checks `kernels` against a reference. An error names the
// kernel that differs, or says that the GPU is too old.
StatusOr<std::unique_ptr<Gpu>> OpenGpu(int index, const KernelSet& kernels = {});

// Opens a GPU without checking its kernels, for a caller that runs the checks itself.
StatusOr<std::unique_ptr<Gpu>> OpenGpuUnchecked(int index);

// Returns the largest KV pool, in blocks, that fits the memory that is free now, so call it after
// the weights are uploaded. `limits.blocks` is ignored. If not one block fits, the error gives the
// sizes.
StatusOr<int> BlocksThatFit(const Gpu& gpu, const Program& program, const BackendLimits& limits);

}  // namespace rekindle
