// Implements the module's entry point, which finds GPUs and manages each one's memory.
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <utility>

#include "core/base/clock.h"
#include "core/base/units.h"
#include "engine/cuda/gpu.h"
#include "engine/cuda/module/cuda_backend.h"
#include "engine/cuda/module/gemm_runner.h"
#include "engine/cuda/module/handles.h"
#include "engine/cuda/module/product_runner.h"
#include "engine/cuda/module/weights.h"
#include "engine/cuda/module/workspace.h"
#include "engine/cuda/support.h"

namespace rekindle::cuda {
namespace {

// Host memory that is mapped here and then registered with CUDA. cudaHostAlloc promises neither the
// alignment that direct I/O needs nor huge pages, without which pinning hundreds of GiB takes
// minutes.
class PinnedPages final : public HostMemory {
 public:
  static StatusOr<std::unique_ptr<HostMemory>> Create(int gpu, int64_t size_bytes) {
    const std::string doing = fmt::format("pinning {} of host memory", FormatSize(size_bytes));
    void* pages =
        mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return ErrnoError(errno, doing);
    madvise(pages, size_bytes, MADV_HUGEPAGE);
    auto memory =
        std::make_unique<PinnedPages>(gpu, std::span(static_cast<std::byte*>(pages), size_bytes));
    for (std::span<std::byte> rest = memory->bytes_; !rest.empty();) {
      const size_t size = FirstPinnedPiece(rest);
      RETURN_IF_ERROR(Check(cudaHostRegister(rest.data(), size, cudaHostRegisterPortable), doing));
      memory->pieces_.push_back(rest.data());
      rest = rest.subspan(size);
    }
    return memory;
  }

  PinnedPages(int gpu, std::span<std::byte> bytes) : gpu_(gpu), bytes_(bytes) {}
  ~PinnedPages() override {
    UseGpu(gpu_).IgnoreError();
    for (std::byte* piece : pieces_) cudaHostUnregister(piece);
    munmap(bytes_.data(), bytes_.size());
  }

  std::span<std::byte> bytes() override { return bytes_; }

 private:
  const int gpu_;
  const std::span<std::byte> bytes_;
  std::vector<std::byte*> pieces_;  // The pieces that have been registered.
};

class CudaGpu final : public Gpu {
 public:
  CudaGpu(GpuInfo info, WeightUploader uploader)
      : info_(std::move(info)), uploader_(std::move(uploader)) {}

  const GpuInfo& info() const override { return info_; }

  // All GPU architectures share one format. Their results differ slightly, but so do those of one
  // GPU for batches of different shapes.
  std::string kv_format(KvType type) const override {
    return type == KvType::k8Bit ? "cuda-i8-v1" : "cuda-bf16-v1";
  }

  StatusOr<std::unique_ptr<DeviceWeight>> Upload(const Weight& weight,
                                                 const WeightData& data) override {
    RETURN_IF_ERROR(UseGpu(info_.index));
    const std::lock_guard lock(upload_mutex_);
    return uploader_.Upload(weight, data);
  }

  StatusOr<std::unique_ptr<HostMemory>> AllocateHost(int64_t size_bytes) override {
    RETURN_IF_ERROR(UseGpu(info_.index));
    return PinnedPages::Create(info_.index, size_bytes);
  }

  StatusOr<std::unique_ptr<Backend>> NewBackend(const Model& model,
                                                const BackendLimits& limits) override {
    return cuda::NewBackend(info_, model, limits);
  }

  Status Supports(const Program& program) const override { return CheckCudaSupport(program); }

  StatusOr<int64_t> FreeBytes() const override {
    RETURN_IF_ERROR(UseGpu(info_.index));
    size_t free = 0;
    size_t total = 0;
    RETURN_IF_ERROR(Check(cudaMemGetInfo(&free, &total), "asking for the free memory"));
    return static_cast<int64_t>(free);
  }

  int64_t WorkspaceBytes(const Program& program, const BackendLimits& limits) const override {
    // The allowance covers graphs, kernels that load on first use, and the rounding of allocations.
    const int64_t allowance = std::min(kGiB, info_.memory_bytes / 16);
    return Workspace::Bytes(program, limits, StepPacker(program, limits, info_)) +
           GemmRunner::WorkspaceBytes(info_) +
           ProductRunner::WorkspaceBytes(info_, program, limits) + allowance;
  }

  StatusOr<double> MeasureMemoryRate(int64_t size_bytes) override {
    constexpr int kTrials = 4;
    constexpr int kReads = 8;
    size_bytes = RoundUp<int64_t>(size_bytes, 16);
    RETURN_IF_ERROR(UseGpu(info_.index));
    ASSIGN_OR_RETURN(const Stream stream, NewStream());
    ASSIGN_OR_RETURN(const DeviceBuffer buffer, AllocateDevice(size_bytes, "a measurement"));
    RETURN_IF_ERROR(
        Check(cudaMemsetAsync(buffer.get(), 0x5a, size_bytes, stream.get()), "filling a buffer"));
    absl::Duration best = absl::InfiniteDuration();
    for (int trial = 0; trial < kTrials; ++trial) {
      const absl::Time start = MonotonicNow();
      for (int i = 0; i < kReads; ++i) {
        RETURN_IF_ERROR(Check(LaunchRead({buffer.get(), buffer.get(), size_bytes}, stream.get()),
                              "launching a read"));
      }
      RETURN_IF_ERROR(Check(cudaStreamSynchronize(stream.get()), "reading a buffer"));
      best = std::min(best, MonotonicNow() - start);
    }
    return static_cast<double>(kReads * size_bytes) / absl::ToDoubleSeconds(best);
  }

 private:
  const GpuInfo info_;
  std::mutex upload_mutex_;
  WeightUploader uploader_;
};

// CUDA gives the same error for a missing driver as for an old one, so this asks for the version
// first.
StatusOr<int> CountGpus() {
  int driver = 0;
  RETURN_IF_ERROR(Check(cudaDriverGetVersion(&driver), "asking for the driver's version"));
  if (driver == 0) return NotFound("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) {
    return FailedPrecondition(
        "the NVIDIA driver is too old: it supports CUDA {}.{}, and this build needs {}.0 or later",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (error == cudaErrorNoDevice || (error == cudaSuccess && count == 0)) {
    return NotFound("the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  RETURN_IF_ERROR(Check(error, "looking for GPUs"));
  return count;
}

std::string UuidText(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
    const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    text += fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<uint8_t>(uuid.bytes[i]));
  }
  return text;
}

class CudaRuntime final : public GpuRuntime {
 public:
  StatusOr<std::vector<GpuInfo>> List() const override {
    ASSIGN_OR_RETURN(const int count, CountGpus());
    std::vector<GpuInfo> gpus;
    for (int index = 0; index < count; ++index) {
      cudaDeviceProp properties = {};
      RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, index), "describing a GPU"));
      gpus.push_back({.index = index,
                      .name = properties.name,
                      .compute_capability = 10 * properties.major + properties.minor,
                      .multiprocessors = properties.multiProcessorCount,
                      .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
                      .uuid = UuidText(properties.uuid)});
    }
    return gpus;
  }

  StatusOr<std::unique_ptr<Gpu>> Open(const GpuInfo& info) const override {
    RETURN_IF_ERROR(UseGpu(info.index));
    ASSIGN_OR_RETURN(WeightUploader uploader, WeightUploader::Create());
    return std::make_unique<CudaGpu>(info, std::move(uploader));
  }
};

}  // namespace
}  // namespace rekindle::cuda

const rekindle::GpuRuntime* RekindleGpuRuntime() {
  static const rekindle::cuda::CudaRuntime runtime;
  return &runtime;
}
