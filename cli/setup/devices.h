// Opens the devices that the settings ask for, and puts a model's weights on them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "agent/agent.h"
#include "cli/setup/serve_settings.h"
#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/gpu.h"
#include "engine/models/model_config.h"
#include "engine/weights/safetensors.h"

namespace rekindle {

// What the settings take of this machine, whatever the model.
struct Hardware {
  std::vector<GpuInfo> gpus;  // One for each engine; none means the CPU.
  int engines = 1;
  int threads = 1;  // Of all engines on the CPU together.
  PowerModel power;
};

struct Devices {
  std::unique_ptr<Device> cpu;  // Null if there are GPUs.
  std::vector<std::unique_ptr<Gpu>> gpus;
  std::vector<std::unique_ptr<Network>> networks;  // One for each device, once loaded.
  std::vector<EngineResources> engines;            // Complete once loaded.
  int64_t host_bytes = 0;      // What the weights and the KV pools take of the host's memory.
  absl::Duration default_itl;  // The inter-token latency that suits this hardware.
  std::string description;     // For the log.
};

// The GPUs to use; none means the CPU. With kAuto, a GPU that has to be passed over is logged.
StatusOr<std::vector<GpuInfo>> ChooseGpus(DeviceChoice choice);

StatusOr<Hardware> ChooseHardware(const ServeSettings& settings);

// For each engine, the share of a card's energy to count while nothing is loaded.
std::vector<double> GpuSharesBeforeLoading(const Hardware& hardware);

// Fails if the devices cannot run or hold the model, which it tells from the config alone.
// `scheduling` has the limits that the engines will run with.
StatusOr<Devices> OpenDevices(const ServeSettings& settings, const Hardware& hardware,
                              const ModelConfig& config, const SchedulerOptions& scheduling);

// Takes the same arguments as the OpenDevices() that made `devices`.
Status LoadWeights(const ServeSettings& settings, const ModelConfig& config,
                   const SchedulerOptions& scheduling, const StoredWeights& weights,
                   Devices& devices);

}  // namespace rekindle
