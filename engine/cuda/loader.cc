#include "engine/cuda/loader.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <limits>
#include <system_error>

#include "core/base/machine.h"
#include "core/base/units.h"
#include "core/token.h"

namespace rekindle {
namespace {

// Looks for the driver first. Without a driver, loading the module would only cost memory, and a
// missing module would be the wrong thing to complain about.
StatusOr<std::filesystem::path> FindModule() {
  if (const auto named = EnvironmentVariable("REKINDLE_CUDA_MODULE")) return *named;
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    return NotFound("no NVIDIA driver is installed, or this container was not given it ({})",
                    dlerror());
  }
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return FailedPrecondition("cannot find this program's folder: {}", error.message());
  return program.parent_path() / "librekindle_cuda.so";
}

// A module is never unloaded: CUDA's threads and exit handlers run its code.
StatusOr<const GpuRuntime*> LoadRuntime() {
  ASSIGN_OR_RETURN(const std::filesystem::path path, FindModule());
  std::error_code error;
  if (!std::filesystem::exists(path, error)) {
    return FailedPrecondition(
        "the CUDA module {} is missing; scripts/build makes it where nvcc is installed",
        path.string());
  }
  void* module = dlopen(std::filesystem::absolute(path, error).c_str(), RTLD_NOW);
  void* entry = module == nullptr ? nullptr : dlsym(module, "RekindleGpuRuntime");
  if (entry == nullptr) return FailedPrecondition("cannot load the CUDA module: {}", dlerror());
  return reinterpret_cast<decltype(&RekindleGpuRuntime)>(entry)();
}

}  // namespace

StatusOr<std::vector<GpuInfo>> ListGpus() {
  ASSIGN_OR_RETURN(const GpuRuntime* runtime, LoadRuntime());
  return runtime->List();
}

Status CheckArchitecture(const GpuInfo& gpu) {
  if (gpu.compute_capability >= 80) return OkStatus();
  return FailedPrecondition(
      "GPU {} ({}) is too old: its compute capability is {}.{}, and BF16 needs 8.0 or later",
      gpu.index, gpu.name, gpu.compute_capability / 10, gpu.compute_capability % 10);
}

StatusOr<std::unique_ptr<Gpu>> OpenGpuUnchecked(int index) {
  ASSIGN_OR_RETURN(const GpuRuntime* runtime, LoadRuntime());
  ASSIGN_OR_RETURN(const std::vector<GpuInfo> gpus, runtime->List());
  if (index < 0 || index >= std::ssize(gpus)) {
    return InvalidArgument("there is no GPU {} among the {} visible", index, gpus.size());
  }
  RETURN_IF_ERROR(CheckArchitecture(gpus[index]));
  return runtime->Open(gpus[index]);
}

StatusOr<std::unique_ptr<Gpu>> OpenGpu(int index, const KernelSet& kernels) {
  ASSIGN_OR_RETURN(std::unique_ptr<Gpu> gpu, OpenGpuUnchecked(index));
  RETURN_IF_ERROR(
      WithContext(CheckKernels(*gpu, KvBlockFormat::kGpu, kernels).status(),
                  fmt::format("GPU {} ({}) failed its self-check", index, gpu->info().name)));
  return gpu;
}

StatusOr<int> BlocksThatFit(const Gpu& gpu, const Program& program, const BackendLimits& limits) {
  ASSIGN_OR_RETURN(const int64_t free_bytes, gpu.FreeBytes());
  const int64_t workspace_bytes = gpu.WorkspaceBytes(program, limits);
  const int64_t blocks = (free_bytes - workspace_bytes) / (program.kv.page_bytes());
  if (blocks < 1) {
    return ResourceExhausted(
        "GPU {} has no room for KV: {} is free beside the weights, and a step needs {}",
        gpu.info().index, FormatSize(free_bytes), FormatSize(workspace_bytes));
  }
  return static_cast<int>(std::min<int64_t>(blocks, std::numeric_limits<int>::max()));
}

}  // namespace rekindle
