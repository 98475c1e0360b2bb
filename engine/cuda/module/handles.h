// Turns CUDA's errors into Status, and gives its resources destructors. Each resource is created on
// the calling thread's current GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>

#include "core/base/status.h"

namespace rekindle::cuda {

// `doing` completes the phrase "CUDA failed while", as in "copying a block".
Status Check(cudaError_t error, std::string_view doing);

// CUDA keeps a current GPU for each thread, so every call that enters the module begins with this.
Status UseGpu(int index);

// Ignores errors, because a release fails only on a GPU whose failure has been reported already.
template <auto kRelease>
struct Release {
  template <typename T>
  void operator()(T* handle) const {
    kRelease(handle);
  }
};
template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<kRelease>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using DeviceBuffer = Owned<std::byte*, cudaFree>;
using MappedBuffer = Owned<std::byte*, cudaFreeHost>;

// The stream does not synchronise with the default stream.
StatusOr<Stream> NewStream();
// A thread that waits for the event sleeps instead of spinning.
StatusOr<Event> NewEvent();
// The memory is uninitialised and aligned to 256 bytes. An error names `purpose`.
StatusOr<DeviceBuffer> AllocateDevice(int64_t size_bytes, std::string_view purpose);
// Allocates pinned host memory that kernels can reach at the same address.
StatusOr<MappedBuffer> AllocateMapped(int64_t size_bytes);

// Drivers refuse to pin 512 GiB in one registration, and a copy may not span two registrations. So
// registrations and copies are both cut at multiples of 1 GiB. This returns the size of the first
// piece of `host`.
inline size_t FirstPinnedPiece(std::span<const std::byte> host) {
  constexpr size_t kPiece = size_t{1} << 30;
  return std::min(host.size(), kPiece - reinterpret_cast<uintptr_t>(host.data()) % kPiece);
}

// Copies between the GPU and pinned memory, and waits until the copy is done.
Status CopyNow(void* to, const void* from, size_t size_bytes, cudaStream_t stream);

template <typename T>
constexpr T RoundUp(T value, T multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace rekindle::cuda
