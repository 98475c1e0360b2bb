// Reads a GPU's energy and utilisation through NVML, the management library in NVIDIA's driver.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "core/base/status.h"

namespace rekindle {

struct GpuReading {
  // `joules` and `busy` describe the whole card. Each is empty if NVML did not give it.
  std::optional<double> joules;  // The energy drawn since the driver was loaded.
  std::optional<double> busy;    // The share of NVML's last sample period in which a kernel ran.
  // The share of the card's energy that counts as this process's. It is less than 1 on a MIG
  // instance (a partition of a card), and on a GPU that other processes use too.
  double share = 1;
};

// Takes one reading. A call may block for some milliseconds.
using GpuSensor = std::function<GpuReading()>;

// A GPU or MIG instance as CUDA describes it, and the memory that this process holds on it.
struct GpuIdentity {
  std::string uuid;  // Starts with "GPU-".
  std::string name;  // The name of a MIG instance ends in its profile, such as "MIG 3g.40gb".
  int64_t held_bytes = 0;
};

// Loads NVML and finds the GPU in it. An error says why the GPU's energy cannot be read.
StatusOr<GpuSensor> OpenGpuSensor(const GpuIdentity& gpu,
                                  const std::string& library = "libnvidia-ml.so.1");

// Returns a sensor for when OpenGpuSensor() fails. Its readings have only `share`, which it takes
// from the MIG profile in the GPU's name.
GpuSensor UnmeasuredGpuSensor(const GpuIdentity& gpu);

}  // namespace rekindle
