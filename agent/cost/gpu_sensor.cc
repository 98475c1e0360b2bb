#include "agent/cost/gpu_sensor.h"

#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <string_view>

#include "core/base/units.h"

namespace rekindle {
namespace {

// These declare the part of nvml.h that is used, because not every CUDA Toolkit installs that
// header. Each function that returns an int returns zero on success.
struct NvmlDevice;
struct NvmlUtilization {
  unsigned gpu_percent = 0;
  unsigned memory_percent = 0;
};
struct NvmlMemory {
  unsigned version = sizeof(NvmlMemory) | 2U << 24;
  unsigned long long total_bytes = 0;
  unsigned long long reserved_bytes = 0;
  unsigned long long free_bytes = 0;
  // The memory of all processes, without what the driver reserves.
  unsigned long long used_bytes = 0;
};
struct Nvml {
  int (*init)() = nullptr;
  const char* (*describe)(int error) = nullptr;
  int (*find)(const char* uuid, NvmlDevice**) = nullptr;
  int (*card_of_instance)(NvmlDevice* instance, NvmlDevice** card) = nullptr;
  int (*most_instances)(NvmlDevice*, unsigned* count) = nullptr;
  int (*energy)(NvmlDevice*, unsigned long long* millijoules) = nullptr;
  int (*utilisation)(NvmlDevice*, NvmlUtilization*) = nullptr;
  int (*memory)(NvmlDevice*, NvmlMemory*) = nullptr;
};

// An A100, H100, H200 or B200 has this many compute slices for MIG. Smaller cards have fewer.
constexpr unsigned kUsualSlices = 7;

// The library is never unloaded.
StatusOr<Nvml> LoadNvml(const std::string& library) {
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  Nvml nvml;
  const auto bind = [&]<typename Function>(Function& function, const char* name) {
    return (function = reinterpret_cast<Function>(dlsym(handle, name))) != nullptr;
  };
  if (handle != nullptr && bind(nvml.init, "nvmlInit_v2") &&
      bind(nvml.describe, "nvmlErrorString") && bind(nvml.find, "nvmlDeviceGetHandleByUUID") &&
      bind(nvml.card_of_instance, "nvmlDeviceGetDeviceHandleFromMigDeviceHandle") &&
      bind(nvml.most_instances, "nvmlDeviceGetMaxMigDeviceCount") &&
      bind(nvml.energy, "nvmlDeviceGetTotalEnergyConsumption") &&
      bind(nvml.utilisation, "nvmlDeviceGetUtilizationRates") &&
      bind(nvml.memory, "nvmlDeviceGetMemoryInfo_v2")) {
    return nvml;
  }
  return NotFound("{}", dlerror());
}

// Returns the compute slices of a MIG instance, which are the first number of its profile: 3 for
// "MIG 3g.40gb", and 1 for "MIG 1c.3g.40gb". Returns 0 if the name has no profile.
unsigned MigSlices(const std::string& name) {
  constexpr std::string_view kMark = " MIG ";
  unsigned slices = 0;
  if (const size_t at = name.find(kMark); at != std::string::npos) {
    std::from_chars(name.data() + at + kMark.size(), name.data() + name.size(), slices);
  }
  return slices;
}

double ShareOfSlices(unsigned slices, unsigned card_slices) {
  return slices == 0 ? 1 : static_cast<double>(slices) / std::max(slices, card_slices);
}

// Estimates this process's share of a GPU that others may use too. Time-slicing does not tell a pod
// of its neighbours, and in a container NVML may hide their processes, but their memory does show.
// If each process takes its share of the memory in use, the shares add up to one card.
double ShareOfMemory(int64_t held_bytes, int64_t used_bytes) {
  // `held_bytes` leaves out the driver's own allocations, which must not be taken for a
  // neighbour's.
  const int64_t margin_bytes = std::max(held_bytes / 32, 768 * kMiB);
  if (used_bytes <= held_bytes + margin_bytes) return 1;
  return static_cast<double>(held_bytes) / static_cast<double>(used_bytes);
}

}  // namespace

StatusOr<GpuSensor> OpenGpuSensor(const GpuIdentity& gpu, const std::string& library) {
  ASSIGN_OR_RETURN(const Nvml nvml, LoadNvml(library));
  const unsigned slices = MigSlices(gpu.name);
  NvmlDevice* instance = nullptr;
  NvmlDevice* card = nullptr;
  int error = nvml.init();
  if (error == 0) {
    // For a MIG instance, CUDA gives its own UUID or its card's, depending on the driver.
    const std::string as_instance = "MIG" + gpu.uuid.substr(3);
    const bool is_instance = slices > 0 && nvml.find(as_instance.c_str(), &instance) == 0;
    error =
        is_instance ? nvml.card_of_instance(instance, &card) : nvml.find(gpu.uuid.c_str(), &card);
    if (!is_instance) instance = nullptr;
  }
  if (unsigned long long unused = 0; error == 0) error = nvml.energy(card, &unused);
  if (error != 0) return Unavailable("NVML says of {}: {}", gpu.uuid, nvml.describe(error));

  unsigned card_slices = 0;
  if (nvml.most_instances(card, &card_slices) != 0) card_slices = kUsualSlices;
  const double slice_share = ShareOfSlices(slices, card_slices);
  NvmlDevice* const memory_owner = slices > 0 ? instance : card;
  return GpuSensor([nvml, card, slice_share, memory_owner, held_bytes = gpu.held_bytes] {
    GpuReading reading;
    reading.share = slice_share;
    if (unsigned long long millijoules = 0; nvml.energy(card, &millijoules) == 0) {
      reading.joules = static_cast<double>(millijoules) / 1000;
    }
    if (NvmlUtilization rates; nvml.utilisation(card, &rates) == 0) {
      reading.busy = rates.gpu_percent / 100.0;
    }
    if (NvmlMemory memory; memory_owner != nullptr && nvml.memory(memory_owner, &memory) == 0) {
      reading.share *= ShareOfMemory(held_bytes, static_cast<int64_t>(memory.used_bytes));
    }
    return reading;
  });
}

GpuSensor UnmeasuredGpuSensor(const GpuIdentity& gpu) {
  return [share = ShareOfSlices(MigSlices(gpu.name), kUsualSlices)] {
    return GpuReading{std::nullopt, std::nullopt, share};
  };
}

}  // namespace rekindle
