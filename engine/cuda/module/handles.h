// CUDA's errors as Status, and its resources with destructors. Each is made on the calling
// thread's current GPU.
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

// `doing` reads on from "while": "copying a block".
Status Check(cudaError_t error, std::string_view doing);

// The current GPU belongs to the thread, so every call that enters the module begins with this.
Status UseGpu(int index);

// A release fails only on a GPU that has failed already, and that has been reported.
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

// Independent of the default stream.
StatusOr<Stream> NewStream();
// A thread that waits for it sleeps.
StatusOr<Event> NewEvent();
// Uninitialised, and aligned to 256 bytes. An error names `purpose`.
StatusOr<DeviceBuffer> AllocateDevice(int64_t size_bytes, std::string_view purpose);
// Pinned host memory that kernels reach at the same address.
StatusOr<MappedBuffer> AllocateMapped(int64_t size_bytes);

// Drivers refuse to register 512 GiB at once, and a copy may not span two registrations. So both
// are cut at the same addresses, and this gives the size of the first piece.
inline size_t FirstPinnedPiece(std::span<const std::byte> host) {
  constexpr size_t kPiece = size_t{1} << 30;
  return std::min(host.size(), kPiece - reinterpret_cast<uintptr_t>(host.data()) % kPiece);
}

// Copies between the GPU and pinned memory, and waits for it.
Status CopyNow(void* to, const void* from, size_t size_bytes, cudaStream_t stream);

template <typename T>
constexpr T RoundUp(T value, T multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace rekindle::cuda
