#include "tools/doctor/doctor.h"

#include <algorithm>
#include <memory>
#include <ostream>
#include <string>
#include <utility>

#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/machine.h"
#include "core/base/units.h"
#include "engine/check/kernel_check.h"
#include "engine/cpu/cpu_device.h"
#include "engine/cuda/loader.h"
#include "engine/models/model_config.h"
#include "engine/scheduler/scheduler.h"
#include "engine/weights/load_model.h"
#include "tools/doctor/cpu_ceilings.h"
#include "tools/doctor/disk_rates.h"
#include "tools/doctor/kernel_rates.h"
#include "tools/doctor/reference_times.h"
#include "tools/doctor/step_time_fit.h"
#include "tools/doctor/step_timer.h"

namespace rekindle::doctor {
namespace {

constexpr int64_t kLlamaNeedsBytes = 18 * kGiB;
constexpr int kRandomModelContext = 131072;

struct NamedShape {
  std::string name;
  ExampleShape shape;
};

NamedShape Layered(std::string name, int layers, ExampleShape shape) {
  shape.layers = layers;
  return {std::move(name), std::move(shape)};
}
NamedShape Llama() {
  return Layered("Llama-3.1-8B's shape", 32, OneLayerShape(4096, 14336, 32, 8, 128, 128256));
}
NamedShape SmolLm() {
  return Layered("SmolLM2-135M's shape", 30, OneLayerShape(576, 1536, 9, 3, 64, 49152));
}

// The model and the sizes of every measurement, which depend on the device.
struct Sizes {
  NamedShape model;
  KernelBenchmarkSizes kernels;
  std::vector<StepShape> steps;
  int matrix_side = 0;
  int64_t buffer_bytes = 0;  // The bytes that the memory, link and disk measurements move.
  absl::Duration min_time;
  TimingSizes timing;
};

Sizes SmallSizes() {
  return {Layered("a tiny shape", 2, OneLayerShape(64, 96, 4, 2, 64, 1000)),
          {StepShape::Prefill(32), StepShape::Prefill(96), StepShape::Decode(4, 256)},
          {StepShape::Decode(1, 64), StepShape::Decode(4, 128), StepShape::Prefill(64),
           StepShape::ClosedLoop(2, 64, 8)},
          256,
          kMiB,
          absl::ZeroDuration(),
          {32, 2, 64, absl::ZeroDuration()}};
}

Sizes CpuSizes() {
  return {SmolLm(),
          {StepShape::Prefill(512), StepShape::Prefill(1024), StepShape::Decode(16, 512)},
          {StepShape::Decode(1, 512), StepShape::Decode(16, 512), StepShape::Prefill(512)},
          0,
          std::min(512 * kMiB, UsableMemoryBytes() / 8),
          absl::Milliseconds(300),
          {512, 8, 4096, absl::Milliseconds(300)}};
}

Sizes GpuSizes(int64_t free_bytes) {
  // With little KV, launches take so much of the time that no kernel nears the memory's rate. So
  // decode attention is timed on a large batch if the GPU has room for one.
  const StepShape decode =
      free_bytes >= 52 * kGiB ? StepShape::Decode(64, 4096) : StepShape::Decode(16, 2048);
  return {free_bytes >= kLlamaNeedsBytes ? Llama() : SmolLm(),
          {StepShape::Prefill(4096), StepShape::Prefill(8192), decode},
          {StepShape::Decode(1, 1024), StepShape::Decode(1, 32768), StepShape::Decode(8, 2048),
           StepShape::Decode(32, 2048), StepShape::Decode(64, 4096), StepShape::Decode(128, 1024),
           StepShape::Prefill(512), StepShape::Prefill(2048), StepShape::Prefill(8192),
           StepShape::ClosedLoop(8, 1024, 128), StepShape::ClosedLoop(32, 2048, 128),
           StepShape::ClosedLoop(64, 2048, 512)},
          8192,
          std::min({kGiB, free_bytes / 16, UsableMemoryBytes() / 8}),
          absl::Milliseconds(500),
          {4096, 16, 8192, absl::Milliseconds(60)}};
}

std::string FormatRate(double rate, Bottleneck bottleneck) {
  if (bottleneck == Bottleneck::kMemory) return fmt::format("{:.2f} GB/s", rate / 1e9);
  return rate < 1e13 ? fmt::format("{:.1f} GFLOP/s", rate / 1e9)
                     : fmt::format("{:.1f} TFLOP/s", rate / 1e12);
}

class Doctor {
 public:
  Doctor(const Options& options, std::ostream& out) : options_(options), out_(out) {}

  Status Run() {
    if (options_.profile) RETURN_IF_ERROR(CheckWritable(*options_.profile));
    for (const auto& file : options_.references) RETURN_IF_ERROR(references_.Add(file));
    if (options_.model) {
      ASSIGN_OR_RETURN(config_,
                       ReadModelConfig(*options_.model, {options_.kv_type, options_.quantization}));
    }
    RETURN_IF_ERROR(options_.gpus.empty() ? OpenCpu() : OpenGpus());
    if (options_.small) sizes_ = SmallSizes();
    sizes_.kernels.activation_bytes = gpu_ != nullptr ? 2 : 4;
    const StepTimer timer = {*device_, options_.threads, sizes_.min_time};
    RETURN_IF_ERROR(ReportCeilings(timer));
    ASSIGN_OR_RETURN(const Model model, ModelToMeasure());
    RETURN_IF_ERROR(ReportKernels(timer, model));
    RETURN_IF_ERROR(ReportSteps(timer, model));
    RETURN_IF_ERROR(ReportTransfers(timer, model));
    return options_.profile ? WriteProfile(timer, model) : OkStatus();
  }

 private:
  template <typename... Args>
  void Line(fmt::format_string<Args...> format, Args&&... args) {
    out_ << EscapeControlCharacters(fmt::format(format, std::forward<Args>(args)...)) << std::endl;
  }

  void Heading(std::string_view text) {
    out_ << '\n';
    Line("{}", text);
  }

  // If `status` says that the work is too large for the device, this reports it as skipped and
  // returns OK.
  Status Skip(std::string_view name, const Status& status) {
    if (!absl::IsResourceExhausted(status)) return status;
    Line("  {:<44} skipped: {}", name, Message(status));
    return OkStatus();
  }

  Status ReportCheck(Device& device, KvBlockFormat layout) {
    ASSIGN_OR_RETURN(const CheckedKernels checked,
                     CheckKernels(device, layout, AllKernels(options_.kv_type)));
    for (const auto& [name, error] : checked.entries) {
      Line("  {:<24} ok{}", name,
           error > 0 ? fmt::format(", at worst {:.1f}% of the tolerance", 100 * error) : "");
    }
    return OkStatus();
  }

  Status OpenCpu() {
    device_ = NewCpuDevice();
    sizes_ = CpuSizes();
    Line("Kernels on the CPU ({}, {} threads)", device_->kv_format(options_.kv_type),
         options_.threads);
    return ReportCheck(*device_, KvBlockFormat::kOpaque);
  }

  // Checks every GPU even after one has failed, so that one run shows all failures.
  Status OpenGpus() {
    Status first_error;
    for (const GpuInfo& info : options_.gpus) {
      Line("Kernels on GPU {} ({}, sm_{}, {} multiprocessors, {})", info.index, info.name,
           info.compute_capability, info.multiprocessors, FormatSize(info.memory_bytes));
      StatusOr<std::unique_ptr<Gpu>> gpu = OpenGpuUnchecked(info.index);
      const Status status = gpu.ok() ? ReportCheck(**gpu, KvBlockFormat::kGpu) : gpu.status();
      if (!status.ok()) {
        Line("  FAILED: {}", Message(status));
        first_error.Update(WithContext(status, fmt::format("GPU {}", info.index)));
      } else if (gpu_ == nullptr) {
        gpu_ = gpu->get();
        device_ = *std::move(gpu);
      }
    }
    RETURN_IF_ERROR(first_error);
    ASSIGN_OR_RETURN(const int64_t free_bytes, gpu_->FreeBytes());
    sizes_ = GpuSizes(free_bytes);
    return OkStatus();
  }

  Status ReportCeilings(const StepTimer& timer) {
    Heading(gpu_ != nullptr ? fmt::format("Ceilings of GPU {}", gpu_->info().index) : "Ceilings");
    if (gpu_ != nullptr) {
      ASSIGN_OR_RETURN(arithmetic_rate_, MeasureMatrixRate(timer, sizes_.matrix_side));
      ASSIGN_OR_RETURN(memory_rate_, gpu_->MeasureMemoryRate(sizes_.buffer_bytes));
    } else {
      ASSIGN_OR_RETURN(const auto memory, device_->AllocateHost(sizes_.buffer_bytes));
      std::ranges::fill(memory->bytes(), std::byte{1});
      arithmetic_rate_ = MeasureFlopsPerSecond(options_.threads);
      memory_rate_ = MeasureReadBytesPerSecond(memory->bytes(), options_.threads);
    }
    Line("  {:<44} {:>14}", gpu_ != nullptr ? "BF16 matrix product" : "FP32 multiply-add",
         FormatRate(arithmetic_rate_, Bottleneck::kArithmetic));
    Line("  {:<44} {:>14}", "memory read", FormatRate(memory_rate_, Bottleneck::kMemory));
    return OkStatus();
  }

  StatusOr<Model> ModelToMeasure() {
    if (!options_.model) {
      sizes_.model.shape.kv_type = options_.kv_type;
      config_.program = ExampleProgram(sizes_.model.shape);
      config_.quantization.on_load = options_.quantization;
      RETURN_IF_ERROR(AssignEncodings(config_.quantization, config_.program));
    }
    Heading(fmt::format(
        "Kernel rates, for {} (quantisation: {})",
        options_.model ? options_.model->string() : sizes_.model.name + " with random weights",
        QuantizationName(config_.quantization)));
    if (!options_.model) return RandomModel(config_.program, 1, *device_);
    ASSIGN_OR_RETURN(const StoredWeights stored, OpenWeights(*options_.model));
    return LoadModel(config_.program, config_.quantization, stored, *device_);
  }

  Status ReportKernels(const StepTimer& timer, const Model& model) {
    for (const KernelBenchmark& benchmark : KernelBenchmarks(model.program, sizes_.kernels)) {
      const std::string name = fmt::format("{}, {}", benchmark.name, benchmark.step_shape.Name());
      const StatusOr<double> rate = MeasureRate(timer, model, benchmark);
      if (!rate.ok()) {
        RETURN_IF_ERROR(Skip(name, rate.status()));
        continue;
      }
      const double ceiling =
          benchmark.bottleneck == Bottleneck::kMemory ? memory_rate_ : arithmetic_rate_;
      Line("  {:<44} {:>14} {:>4.0f}% of the ceiling", name,
           FormatRate(*rate, benchmark.bottleneck), 100 * *rate / ceiling);
    }
    return OkStatus();
  }

  std::string Comparison(const StepShape& step_shape, absl::Duration time) const {
    if (options_.references.empty()) return "";
    const std::optional<absl::Duration> reference = references_.Of(step_shape);
    if (!reference) return "  no reference";
    return fmt::format("  {:.2f} x the reference's {:.2f} ms", absl::FDivDuration(time, *reference),
                       absl::ToDoubleMilliseconds(*reference));
  }

  Status ReportSteps(const StepTimer& timer, const Model& model) {
    Heading("Step times");
    for (const StepShape& step_shape : sizes_.steps) {
      const StatusOr<absl::Duration> time = timer.Time(model, step_shape);
      if (!time.ok()) {
        RETURN_IF_ERROR(Skip(step_shape.Name(), time.status()));
        continue;
      }
      Line("  {:<44} {:>11.2f} ms {:>8.0f} tokens/s{}", step_shape.Name(),
           absl::ToDoubleMilliseconds(*time), step_shape.tokens() / absl::ToDoubleSeconds(*time),
           Comparison(step_shape, *time));
    }
    return OkStatus();
  }

  Status ReportTransfers(const StepTimer& timer, const Model& model) {
    const int64_t block_bytes = kBlockTokens * model.program.kv.bytes_per_token();
    const auto report = [&](std::string_view name, double rate) {
      Line("  {:<44} {:>14}", name, FormatRate(rate, Bottleneck::kMemory));
    };
    Heading(fmt::format("Transfers, in blocks of {}", FormatSize(block_bytes)));
    ASSIGN_OR_RETURN(const LinkRates link, timer.MeasureLink(model, sizes_.buffer_bytes));
    report("host to device", link.to_device);
    report("device to host", link.to_host);
    hardware_.pcie_rate = static_cast<int64_t>(link.to_device);
    Status first_error;
    for (const std::filesystem::path& folder : options_.nvme_dirs) {
      const auto disk = MeasureDisk(folder, *device_, block_bytes, sizes_.buffer_bytes);
      if (disk.ok()) {
        report("write to " + folder.string(), disk->write);
        report("read from " + folder.string(), disk->read);
        hardware_.nvme_read_rate += static_cast<int64_t>(disk->read);
        hardware_.nvme_write_rate += static_cast<int64_t>(disk->write);
      } else {
        Line("  FAILED: {}", Message(disk.status()));
        first_error.Update(disk.status());
      }
    }
    return first_error;
  }

  // Cache sizes cannot be measured, so the profile gives each cache what the machine could spare.
  Status SizeCaches(const Program& program) {
    hardware_.device_cache = hardware_.host_cache = UsableMemoryBytes() / 4;
    for (const std::filesystem::path& folder : options_.nvme_dirs) {
      std::error_code ignored;  // The folder has just been written to, so it exists.
      hardware_.nvme_cache +=
          static_cast<int64_t>(std::filesystem::space(folder, ignored).available);
    }
    if (gpu_ == nullptr) return OkStatus();
    const BackendLimits limits = {.step_tokens = sizes_.timing.tokens,
                                  .step_slices = sizes_.timing.streams,
                                  .context_tokens = static_cast<int>(hardware_.context_tokens)};
    ASSIGN_OR_RETURN(const int64_t blocks, BlocksThatFit(*gpu_, program, limits));
    hardware_.device_cache = blocks * kBlockTokens * program.kv.bytes_per_token();
    return OkStatus();
  }

  Status WriteProfile(const StepTimer& timer, const Model& model) {
    Heading(fmt::format("Timing steps for {}", options_.profile->string()));
    ASSIGN_OR_RETURN(hardware_.step, MeasureStepTiming(timer, model, sizes_.timing));
    hardware_.kv_bytes_per_token = model.program.kv.bytes_per_token();
    hardware_.kv_bits = options_.kv_type == KvType::k8Bit ? 8 : 16;
    hardware_.head_size = model.program.kv.head_size;
    hardware_.context_tokens = options_.model ? config_.max_context_tokens : kRandomModelContext;
    if (gpu_ != nullptr) {
      hardware_.gpus_per_node = std::ssize(options_.gpus);
      hardware_.pipeline_depth = 2;
    }
    hardware_.slo_itl = gpu_ != nullptr ? kGpuTargetItl : kCpuTargetItl;
    RETURN_IF_ERROR(SizeCaches(model.program));
    return SaveFile(*options_.profile, FormatHardware(hardware_));
  }

  const Options& options_;
  std::ostream& out_;
  ReferenceTimes references_;
  ModelConfig config_;  // That of `options_.model`, or else of the random model.
  std::unique_ptr<Device> device_;
  Gpu* gpu_ = nullptr;  // Points to `device_` if that is a GPU.
  Sizes sizes_;
  HardwareProfile hardware_;  // The profile, which is filled in as it is measured.
  double arithmetic_rate_ = 0;
  double memory_rate_ = 0;
};

}  // namespace

Status RunDoctor(const Options& options, std::ostream& out) { return Doctor(options, out).Run(); }

}  // namespace rekindle::doctor
