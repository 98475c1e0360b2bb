#include "cli/setup/devices.h"

#include <algorithm>
#include <future>
#include <utility>

#include "core/base/log.h"
#include "core/base/machine.h"
#include "core/base/stall_watchdog.h"
#include "core/base/units.h"
#include "core/pool_sizing.h"
#include "engine/check/kernel_check.h"
#include "engine/cpu/cpu_device.h"
#include "engine/cuda/loader.h"
#include "engine/program/costs.h"
#include "engine/weights/load_model.h"

namespace rekindle {
namespace {

// The most blocks in a KV pool. A larger pool could not be indexed, and no machine has the memory
// for one.
constexpr int64_t kMaxBlocks = int64_t{1} << 24;

// Returns the fewest pages with which an engine can serve anything.
int64_t SmallestPool(const KvLayout& kv) { return LeastPoolPages(kv.shape(), kBlockTokens); }

StatusOr<int> BlocksIn(int64_t size_bytes, const KvLayout& kv) {
  const int64_t least_bytes = SmallestPool(kv) * kv.page_bytes();
  if (size_bytes < least_bytes) {
    return InvalidArgument("a device cache of {} is less than one block of this model's KV{}, {}",
                           FormatSize(size_bytes), kv.state.layers > 0 ? " and its state" : "",
                           FormatSize(least_bytes));
  }
  return static_cast<int>(std::min(size_bytes / kv.page_bytes(), kMaxBlocks));
}

// Returns the pages that a full batch of whole contexts leaves behind, with every block of their
// windows, and with a snapshot at a fork, at the prompt's end and at the answer's end of each.
int64_t MostUsefulPages(const CacheShape& shape, const SchedulerOptions& scheduling) {
  constexpr int64_t kStatesEach = 4;  // The fourth is the one that the request works on.
  const int64_t blocks = BlocksFor(scheduling.context_tokens);
  const int64_t pages =
      blocks * (shape.full_pages + shape.window_pages) + kStatesEach * shape.state_pages;
  return std::min(kMaxBlocks, std::min(kMaxBlocks, pages) * scheduling.max_running);
}

StatusOr<Devices> OpenCpu(const ServeSettings& settings, const Hardware& hardware,
                          const ModelConfig& config, const SchedulerOptions& scheduling) {
  const int engines = hardware.engines;
  const int threads = hardware.threads;
  const int64_t block_bytes = config.program.kv.page_bytes();
  const int64_t weights_bytes = CostsOf(config.program).weight_bytes;
  const int64_t spare_bytes = UsableMemoryBytes() - weights_bytes;
  if (spare_bytes <= 0) {
    return FailedPrecondition("the model's weights take {}, but this process may use only {}",
                              FormatSize(weights_bytes), FormatSize(UsableMemoryBytes()));
  }
  const int64_t most_useful_bytes =
      MostUsefulPages(config.program.kv.shape(), scheduling) * block_bytes;
  const int64_t pool_bytes =
      settings.device_cache_bytes.value_or(std::min(spare_bytes / 4 / engines, most_useful_bytes));
  if (pool_bytes > spare_bytes / engines) {
    return FailedPrecondition(
        "--device-cache asks for {} for each of {} engines, but the weights leave {} of memory",
        FormatSize(pool_bytes), engines, FormatSize(spare_bytes));
  }
  ASSIGN_OR_RETURN(const int blocks, BlocksIn(pool_bytes, config.program.kv));

  Devices opened;
  opened.cpu = NewCpuDevice();
  for (int i = 0; i < engines; ++i) {
    const int share = threads / engines + (i < threads % engines ? 1 : 0);
    opened.engines.push_back({opened.cpu.get(), nullptr, blocks, share});
  }
  opened.host_bytes = weights_bytes + engines * (blocks * block_bytes);
  opened.default_itl = kCpuTargetItl;
  opened.description = fmt::format("the CPU ({} threads)", threads);
  return opened;
}

BackendLimits LimitsOf(const SchedulerOptions& scheduling) {
  return {.step_tokens = scheduling.max_step_tokens,
          .step_slices = std::min(scheduling.max_running, scheduling.max_step_tokens),
          .context_tokens = scheduling.context_tokens};
}

// Returns the number of blocks in a GPU's KV pool. `most_blocks` is the number that fit on the GPU.
StatusOr<int> PoolBlocks(const ServeSettings& settings, const Gpu& gpu, const KvLayout& kv,
                         int64_t most_blocks) {
  const int64_t block_bytes = kv.page_bytes();
  const int64_t pool_bytes = settings.device_cache_bytes.value_or(most_blocks * block_bytes);
  ASSIGN_OR_RETURN(const int blocks, BlocksIn(pool_bytes, kv));
  if (blocks <= most_blocks) return blocks;
  return FailedPrecondition("--device-cache asks for {}, but GPU {} has room for {}",
                            FormatSize(pool_bytes), gpu.info().index,
                            FormatSize(most_blocks * block_bytes));
}

StatusOr<std::unique_ptr<Gpu>> OpenGpuFor(int index, const ServeSettings& settings,
                                          const ModelConfig& config, const BackendLimits& limits) {
  ASSIGN_OR_RETURN(std::unique_ptr<Gpu> gpu, OpenGpu(index, KernelsUsedBy(config.program)));
  if (const Status refusal = gpu->Supports(config.program); !refusal.ok()) {
    return Unimplemented("{}; --device cpu can run it", Message(refusal));
  }
  ASSIGN_OR_RETURN(const int64_t free_bytes, gpu->FreeBytes());
  const int64_t workspace_bytes = gpu->WorkspaceBytes(config.program, limits);
  const int64_t weights_bytes = CostsOf(config.program).weight_bytes;
  const int64_t most_blocks =
      (free_bytes - weights_bytes - workspace_bytes) / config.program.kv.page_bytes();
  if (most_blocks < SmallestPool(config.program.kv)) {
    return FailedPrecondition(
        "the model's weights take {} and a step needs {}, which leaves no room for KV: GPU {} has "
        "{} free, and an engine has only one GPU",
        FormatSize(weights_bytes), FormatSize(workspace_bytes), index, FormatSize(free_bytes));
  }
  RETURN_IF_ERROR(PoolBlocks(settings, *gpu, config.program.kv, most_blocks).status());
  return gpu;
}

StatusOr<Devices> OpenGpus(const ServeSettings& settings, const Hardware& hardware,
                           const ModelConfig& config, const BackendLimits& limits) {
  NoteProgress("opening the GPUs");
  std::vector<std::future<StatusOr<std::unique_ptr<Gpu>>>> opening;
  Devices opened;
  for (const GpuInfo& info : hardware.gpus) {
    opening.push_back(std::async([&] { return OpenGpuFor(info.index, settings, config, limits); }));
    opened.description +=
        fmt::format("{}GPU {} ({})", opening.size() > 1 ? ", " : "", info.index, info.name);
  }
  for (auto& pending : opening) {
    ASSIGN_OR_RETURN(opened.gpus.emplace_back(), pending.get());
  }
  opened.default_itl = kGpuTargetItl;
  return opened;
}

GpuSensor SensorOf(const GpuInfo& gpu, int64_t held_bytes) {
  const GpuIdentity use = {gpu.uuid, gpu.name, held_bytes};
  const StatusOr<GpuSensor> sensor = OpenGpuSensor(use);
  if (sensor.ok()) return *sensor;
  LogWarning("GPU {}'s energy will be estimated: {}", gpu.index, Message(sensor.status()));
  return UnmeasuredGpuSensor(use);
}

StatusOr<std::unique_ptr<Model>> LoadOn(Device& device, const ModelConfig& config,
                                        const StoredWeights& weights) {
  ASSIGN_OR_RETURN(Model model, LoadModel(config.program, config.quantization, weights, device));
  return std::make_unique<Model>(std::move(model));
}

// Loads all the GPUs in parallel, because they read the same files and each has its own link to the
// host.
Status LoadGpus(const ServeSettings& settings, const ModelConfig& config,
                const BackendLimits& limits, const StoredWeights& weights, Devices& devices) {
  std::vector<std::future<StatusOr<std::unique_ptr<Model>>>> loading;
  for (const std::unique_ptr<Gpu>& gpu : devices.gpus) {
    loading.push_back(std::async([&] { return LoadOn(*gpu, config, weights); }));
  }
  for (size_t i = 0; i < loading.size(); ++i) {
    Gpu& gpu = *devices.gpus[i];
    ASSIGN_OR_RETURN(devices.models.emplace_back(), loading[i].get());
    const Program& program = devices.models.back()->program;
    ASSIGN_OR_RETURN(const int most_blocks, BlocksThatFit(gpu, program, limits));
    ASSIGN_OR_RETURN(const int blocks, PoolBlocks(settings, gpu, program.kv, most_blocks));
    const int64_t held_bytes = CostsOf(program).weight_bytes + gpu.WorkspaceBytes(program, limits) +
                               int64_t{blocks} * program.kv.page_bytes();
    devices.engines.push_back(
        {&gpu, devices.models.back().get(), blocks, 1, SensorOf(gpu.info(), held_bytes)});
  }
  return OkStatus();
}

// Returns at least one GPU, or else an error.
StatusOr<std::vector<GpuInfo>> UsableGpus() {
  ASSIGN_OR_RETURN(const std::vector<GpuInfo> visible, ListGpus());
  std::vector<GpuInfo> usable;
  std::vector<Status> refusals;
  for (const GpuInfo& gpu : visible) {
    if (Status status = CheckArchitecture(gpu); status.ok()) {
      usable.push_back(gpu);
    } else {
      refusals.push_back(std::move(status));
    }
  }
  if (usable.empty()) return refusals.front();
  for (const Status& refusal : refusals) LogWarning("{}; it is left out", Message(refusal));
  return usable;
}

}  // namespace

StatusOr<std::vector<GpuInfo>> ChooseGpus(DeviceChoice choice) {
  if (choice == DeviceChoice::kCpu) return std::vector<GpuInfo>();
  StatusOr<std::vector<GpuInfo>> gpus = UsableGpus();
  if (gpus.ok()) return gpus;
  if (choice == DeviceChoice::kCuda) return WithContext(gpus.status(), "--device cuda");
  if (!absl::IsNotFound(gpus.status())) LogWarning("using the CPU: {}", Message(gpus.status()));
  return std::vector<GpuInfo>();
}

StatusOr<Hardware> ChooseHardware(const ServeSettings& settings) {
  NoteProgress("looking for GPUs");
  Hardware hardware;
  ASSIGN_OR_RETURN(hardware.gpus, ChooseGpus(settings.device));
  if (hardware.gpus.empty()) {
    hardware.engines = settings.engines.value_or(1);
    hardware.threads = std::max(settings.threads.value_or(UsableCores()), hardware.engines);
    hardware.power = settings.power.OnCpu(1.0 * hardware.threads / hardware.engines);
    return hardware;
  }
  hardware.engines = settings.engines.value_or(static_cast<int>(hardware.gpus.size()));
  if (hardware.engines > std::ssize(hardware.gpus)) {
    return InvalidArgument("--engines is {}, but each needs a GPU, and the GPUs number {}",
                           hardware.engines, hardware.gpus.size());
  }
  hardware.gpus.resize(hardware.engines);
  hardware.power = settings.power;
  return hardware;
}

std::vector<double> GpuSharesBeforeLoading(const Hardware& hardware) {
  std::vector<double> shares(hardware.engines, 1);
  for (size_t i = 0; i < hardware.gpus.size(); ++i) {
    const GpuIdentity use = {hardware.gpus[i].uuid, hardware.gpus[i].name, /*held_bytes=*/0};
    shares[i] = OpenGpuSensor(use).value_or(UnmeasuredGpuSensor(use))().share;
  }
  return shares;
}

StatusOr<Devices> OpenDevices(const ServeSettings& settings, const Hardware& hardware,
                              const ModelConfig& config, const SchedulerOptions& scheduling) {
  if (hardware.gpus.empty()) return OpenCpu(settings, hardware, config, scheduling);
  return OpenGpus(settings, hardware, config, LimitsOf(scheduling));
}

Status LoadWeights(const ServeSettings& settings, const ModelConfig& config,
                   const SchedulerOptions& scheduling, const StoredWeights& weights,
                   Devices& devices) {
  if (!devices.cpu) return LoadGpus(settings, config, LimitsOf(scheduling), weights, devices);
  ASSIGN_OR_RETURN(devices.models.emplace_back(), LoadOn(*devices.cpu, config, weights));
  for (EngineResources& site : devices.engines) site.model = devices.models[0].get();
  return OkStatus();
}

}  // namespace rekindle
