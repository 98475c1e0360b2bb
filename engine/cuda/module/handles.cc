#include "engine/cuda/module/handles.h"

#include "core/base/units.h"

namespace rekindle::cuda {

Status Check(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return OkStatus();
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          fmt::format("CUDA failed while {}: {} ({})", doing, cudaGetErrorString(error),
                      cudaGetErrorName(error))};
}

Status UseGpu(int index) { return Check(cudaSetDevice(index), "selecting the GPU"); }

StatusOr<Stream> NewStream() {
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  return Stream(stream);
}

StatusOr<Event> NewEvent() {
  cudaEvent_t event = nullptr;
  RETURN_IF_ERROR(
      Check(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming),
            "creating an event"));
  return Event(event);
}

StatusOr<DeviceBuffer> AllocateDevice(int64_t size_bytes, std::string_view purpose) {
  void* memory = nullptr;
  RETURN_IF_ERROR(
      Check(cudaMalloc(&memory, size_bytes),
            fmt::format("allocating {} of GPU memory for {}", FormatSize(size_bytes), purpose)));
  return DeviceBuffer(static_cast<std::byte*>(memory));
}

StatusOr<MappedBuffer> AllocateMapped(int64_t size_bytes) {
  void* memory = nullptr;
  RETURN_IF_ERROR(Check(cudaHostAlloc(&memory, size_bytes, cudaHostAllocMapped),
                        fmt::format("pinning {} of host memory", FormatSize(size_bytes))));
  return MappedBuffer(static_cast<std::byte*>(memory));
}

Status CopyNow(void* to, const void* from, size_t size_bytes, cudaStream_t stream) {
  RETURN_IF_ERROR(
      Check(cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, stream), "starting a copy"));
  return Check(cudaStreamSynchronize(stream), "copying");
}

}  // namespace rekindle::cuda
