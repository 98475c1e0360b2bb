#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "core/base/status.h"

namespace rekindle {

struct GpuReading {
  // These two are of the whole card, and are empty if it would not say.
  std::optional<double> joules;  // Since the driver was loaded.
  std::optional<double> busy;    // The share of the last moment in which a kernel ran.
  // The part of the card's energy that is this process's. It is less than 1 on a MIG instance, and
  // on a GPU that other processes use too, as under time-slicing.
  double share = 1;
};

// May block for some milliseconds.
using GpuSensor = std::function<GpuReading()>;

// A GPU or MIG instance as CUDA describes it, and this process's use of it.
struct GpuIdentity {
  std::string uuid;  // "GPU-…".
  std::string name;  // A MIG instance's ends in its profile, such as "MIG 3g.40gb".
  int64_t held_bytes = 0;
};

// Reads NVML, which comes with the driver. An error says why the GPU's energy cannot be read.
StatusOr<GpuSensor> OpenGpuSensor(const GpuIdentity& gpu,
                                  const std::string& library = "libnvidia-ml.so.1");

// For when that fails: its readings have only the share that the GPU's name implies.
GpuSensor UnmeasuredGpuSensor(const GpuIdentity& gpu);

}  // namespace rekindle
