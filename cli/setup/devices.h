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

// The share of this machine that the settings ask for. It does not depend on the model.
struct Hardware {
  // One GPU for each engine. If it is empty, the engines run on the CPU.
  std::vector<GpuInfo> gpus;
  int engines = 1;
  int threads = 1;  // The CPU threads of all engines together.
  PowerModel power;
};

struct Devices {
  std::unique_ptr<Device> cpu;  // It is null if the engines run on GPUs.
  std::vector<std::unique_ptr<Gpu>> gpus;
  std::vector<std::unique_ptr<Model>> models;  // LoadWeights() adds one for each device.
  std::vector<EngineResources> engines;        // These are complete only after LoadWeights().
  int64_t host_bytes = 0;      // The host memory that the weights and the KV pools take.
  absl::Duration default_itl;  // The inter-token latency that suits this hardware.
  std::string description;     // The devices' names, for the log.
};

// Returns the GPUs to use, or an empty list for the CPU. With kAuto, it logs any GPU that cannot be
// used.
StatusOr<std::vector<GpuInfo>> ChooseGpus(DeviceChoice choice);

StatusOr<Hardware> ChooseHardware(const ServeSettings& settings);

// Returns, for each engine, the share of its GPU's energy to attribute to this process while no
// model is loaded yet.
std::vector<double> GpuSharesBeforeLoading(const Hardware& hardware);

// Fails if the devices cannot run the model or have too little memory for it, which it can tell
// from the config alone. `scheduling` has the limits that the engines will run with.
StatusOr<Devices> OpenDevices(const ServeSettings& settings, const Hardware& hardware,
                              const ModelConfig& config, const SchedulerOptions& scheduling);

// Pass the same arguments as to the call of OpenDevices() that returned `devices`.
Status LoadWeights(const ServeSettings& settings, const ModelConfig& config,
                   const SchedulerOptions& scheduling, const StoredWeights& weights,
                   Devices& devices);

}  // namespace rekindle
