// Emulates the CUDA runtime's devices and memory. New memory reads as NaN, and ends at a guard
// page.
#include <sys/mman.h>

#include <cstdio>
#include <cstring>

#include "tests/engine/cuda/emulation/driver.h"

namespace rekindle::emulation {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kPageBytes = 64 * 1024;  // A multiple of every usual page size.

size_t RoundUp(size_t size, size_t multiple) { return (size + multiple - 1) / multiple * multiple; }

size_t FreeBytes(const Driver& driver) {
  size_t free = driver.gpus[Driver::current_gpu].model.memory_bytes;
  for (const auto& [start, allocation] : driver.allocations) {
    if (allocation.on_device && allocation.gpu == Driver::current_gpu) {
      free -= allocation.size_bytes;
    }
  }
  return free;
}

cudaError_t Allocate(void** result, size_t size_bytes, bool on_device) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.EnterOutsideCapture()) return error;
  if (size_bytes == 0) return Driver::Refuse(cudaErrorInvalidValue, "an empty allocation");
  if (on_device && size_bytes > FreeBytes(driver)) return cudaErrorMemoryAllocation;
  const size_t usable = RoundUp(size_bytes, kPageBytes);
  void* pages = mmap(nullptr, usable + kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages, usable, PROT_READ | PROT_WRITE) != 0) {
    return cudaErrorMemoryAllocation;
  }
  madvise(pages, usable, MADV_HUGEPAGE);  // Page faults would take a third of a self-check's time.
  std::byte* start = static_cast<std::byte*>(pages) + usable - RoundUp(size_bytes, kAlignment);
  std::memset(start, 0xff, RoundUp(size_bytes, kAlignment));
  driver.allocations[start] = {size_bytes, Driver::current_gpu, on_device};
  *result = start;
  return cudaSuccess;
}

// Waits for the GPU before it frees the memory, as CUDA does.
cudaError_t Release(void* memory, bool on_device, bool unmaps) {
  Driver& driver = Driver::Get();
  Driver::Lock lock(driver.mutex);
  if (Driver::capturing != nullptr) return driver.EnterOutsideCapture();
  auto* start = static_cast<std::byte*>(memory);
  const auto found = driver.allocations.find(start);
  if (found == driver.allocations.end() || found->second.on_device != on_device) {
    return Driver::Refuse(cudaErrorInvalidValue, "releasing memory of another kind");
  }
  const size_t size_bytes = found->second.size_bytes;
  const cudaError_t error = driver.AwaitIdle(lock, found->second.gpu);
  driver.allocations.erase(found);
  const size_t usable = RoundUp(size_bytes, kPageBytes);
  if (unmaps) munmap(start + RoundUp(size_bytes, kAlignment) - usable, usable + kPageBytes);
  return error;
}

bool IsPinned(const Driver& driver, const void* first, size_t size_bytes) {
  const Allocation* found = driver.Find(first, size_bytes);
  return found != nullptr && !found->on_device &&
         (found->portable || found->gpu == Driver::current_gpu);
}

}  // namespace
}  // namespace rekindle::emulation

using rekindle::emulation::Driver;

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "emulated error";
}

const char* cudaGetErrorName(cudaError_t error) {
  if (error == cudaErrorIllegalAddress) return "cudaErrorIllegalAddress";
  return error == cudaErrorMemoryAllocation ? "cudaErrorMemoryAllocation" : "see standard error";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = Driver::Get().version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (Driver::Get().version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = static_cast<int>(Driver::Get().gpus.size());
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const rekindle::emulation::GpuModel& model = Driver::Get().gpus.at(device).model;
  *properties = {};
  std::snprintf(properties->name, sizeof(properties->name), "emulated GPU");
  properties->major = model.compute_capability / 10;
  properties->minor = model.compute_capability % 10;
  properties->multiProcessorCount = model.multiprocessors;
  properties->totalGlobalMem = model.memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= std::ssize(Driver::Get().gpus)) return cudaErrorInvalidDevice;
  Driver::current_gpu = device;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.Enter()) return error;
  *free = rekindle::emulation::FreeBytes(driver);
  *total = driver.gpus[Driver::current_gpu].model.memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t size) {
  return rekindle::emulation::Allocate(memory, size, true);
}
cudaError_t cudaFree(void* memory) { return rekindle::emulation::Release(memory, true, true); }

cudaError_t cudaHostAlloc(void** memory, size_t size, unsigned /*flags*/) {
  return rekindle::emulation::Allocate(memory, size, false);
}
cudaError_t cudaFreeHost(void* memory) { return rekindle::emulation::Release(memory, false, true); }

cudaError_t cudaHostRegister(void* memory, size_t size, unsigned flags) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (const cudaError_t error = driver.EnterOutsideCapture()) return error;
  if (driver.Find(memory, 1) != nullptr) return cudaErrorHostMemoryAlreadyRegistered;
  driver.allocations[static_cast<std::byte*>(memory)] = {size, Driver::current_gpu, false,
                                                         (flags & cudaHostRegisterPortable) != 0};
  return cudaSuccess;
}
cudaError_t cudaHostUnregister(void* memory) {
  return rekindle::emulation::Release(memory, false, false);
}

// Requires pinned memory. CUDA would take pageable memory too, but might then block the caller
// until the copy is done.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  const auto crosses = [&](const void* device, const void* host, cudaMemcpyKind direction) {
    return (kind == direction || kind == cudaMemcpyDefault) &&
           driver.IsOnCurrentGpu(device, size) && rekindle::emulation::IsPinned(driver, host, size);
  };
  if (crosses(from, to, cudaMemcpyDeviceToHost)) {
    driver.counts.bytes_copied_to_host += static_cast<int64_t>(size);
  } else if (!crosses(to, from, cudaMemcpyHostToDevice)) {
    return Driver::Refuse(cudaErrorInvalidValue,
                          "a copy is not between this GPU and pinned memory");
  }
  const auto copy = [=] {
    std::memcpy(to, from, size);
    return std::string();
  };
  return driver.Submit(stream, {.run = copy, .is_copy = true});
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  Driver& driver = Driver::Get();
  const Driver::Lock lock(driver.mutex);
  if (!driver.IsOnCurrentGpu(to, size)) return cudaErrorInvalidValue;
  const auto fill = [=] {
    std::memset(to, value, size);
    return std::string();
  };
  return driver.Submit(stream, {.run = fill});
}
