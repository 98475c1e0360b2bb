#include "tools/doctor/doctor.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "core/base/file.h"
#include "core/base/machine.h"
#include "core/base/units.h"
#include "engine/cpu/cpu_device.h"
#include "engine/cuda/loader.h"
#include "engine/models/model_config.h"
#include "engine/scheduler/scheduler.h"
#include "engine/weights/load_model.h"
#include "tools/doctor/attention_report.h"
#include "tools/doctor/check_report.h"
#include "tools/doctor/cpu_ceilings.h"
#include "tools/doctor/disk_rates.h"
#include "tools/doctor/kernel_rates.h"
#include "tools/doctor/product_report.h"
#include "tools/doctor/reference_times.h"
#include "tools/doctor/sizes.h"
#include "tools/doctor/step_time_fit.h"
#include "tools/doctor/step_timer.h"

namespace rekindle::doctor {
namespace {

constexpr int kRandomModelContext = 131072;

std::string FormatRate(double rate, Bottleneck bottleneck) {
  if (bottleneck == Bottleneck::kMemory) return fmt::format("{:.2f} GB/s", rate / 1e9);
  return rate < 1e13 ? fmt::format("{:.1f} GFLOP/s", rate / 1e9)
                     : fmt::format("{:.1f} TFLOP/s", rate / 1e12);
}

class Doctor {
 public:
  Doctor(const Options& options, std::ostream& out) : options_(options), report_(out) {}

  Status Run() {
    if (options_.profile) RETURN_IF_ERROR(CheckWritable(*options_.profile));
    for (const auto& file : options_.references) RETURN_IF_ERROR(references_.Add(file));
    ASSIGN_OR_RETURN(std::vector<TimedProduct> products,
                     ReadTimedProducts(options_.product_references));
    ASSIGN_OR_RETURN(std::vector<TimedAttention> attention,
                     ReadTimedAttention(options_.attention_references, options_.kv_type));
    if (options_.model) {
      ASSIGN_OR_RETURN(config_,
                       ReadModelConfig(*options_.model, {options_.kv_type, options_.quantization}));
    }
    RETURN_IF_ERROR(options_.gpus.empty() ? OpenCpu() : OpenGpus());
    if (options_.small) sizes_ = SmallSizes();
    sizes_.kernels.activation_bytes = gpu_ != nullptr ? 2 : 4;
    const StepTimer timer = {*device_, options_.threads, sizes_.min_time};
    RETURN_IF_ERROR(ReportCeilings(timer));
    const StepTimer brief = {*device_, options_.threads, sizes_.min_time / 16};
    if (options_.measures != Measures::kAttention) {
      if (products.empty()) products = InEachFormat(sizes_.product_shapes);
      RETURN_IF_ERROR(ReportProducts(brief, products, sizes_.products, report_));
    }
    if (options_.measures != Measures::kProducts) {
      if (attention.empty()) {
        attention =
            UsualAttention({sizes_.kernels.products, sizes_.kernels.decode}, options_.kv_type);
      }
      RETURN_IF_ERROR(ReportAttention(brief, attention, options_.small, report_));
    }
    if (options_.measures != Measures::kAll) return OkStatus();
    ASSIGN_OR_RETURN(const Model model, ModelToMeasure());
    RETURN_IF_ERROR(ReportKernels(timer, model));
    RETURN_IF_ERROR(ReportSteps(timer, model));
    RETURN_IF_ERROR(ReportTransfers(timer, model));
    return options_.profile ? WriteProfile(timer, model) : OkStatus();
  }

 private:
  Status OpenCpu() {
    device_ = NewCpuDevice();
    sizes_ = CpuSizes();
    report_.Line("Kernels on the CPU ({}, {} threads)", device_->kv_format(options_.kv_type),
                 options_.threads);
    return ReportCheck(*device_, KvBlockFormat::kOpaque, options_.kv_type, report_, options_.small);
  }

  // Checks every GPU even after one has failed, so that one run shows all failures.
  Status OpenGpus() {
    Status first_error;
    for (const GpuInfo& info : options_.gpus) {
      report_.Line("Kernels on GPU {} ({}, sm_{}, {} multiprocessors, {})", info.index, info.name,
                   info.compute_capability, info.multiprocessors, FormatSize(info.memory_bytes));
      StatusOr<std::unique_ptr<Gpu>> gpu = OpenGpuUnchecked(info.index);
      const Status status = gpu.ok() ? ReportCheck(**gpu, KvBlockFormat::kGpu, options_.kv_type,
                                                   report_, options_.small)
                                     : gpu.status();
      if (!gpu.ok()) report_.Line("  FAILED: {}", Message(status));
      if (!status.ok()) {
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
    report_.Heading(gpu_ != nullptr ? fmt::format("Ceilings of GPU {}", gpu_->info().index)
                                    : "Ceilings");
    if (gpu_ != nullptr) {
      ASSIGN_OR_RETURN(arithmetic_rate_, MeasureMatrixRate(timer, sizes_.matrix_side));
      ASSIGN_OR_RETURN(memory_rate_, gpu_->MeasureMemoryRate(sizes_.buffer_bytes));
    } else {
      ASSIGN_OR_RETURN(const auto memory, device_->AllocateHost(sizes_.buffer_bytes));
      std::ranges::fill(memory->bytes(), std::byte{1});
      arithmetic_rate_ = MeasureFlopsPerSecond(options_.threads);
      memory_rate_ = MeasureReadBytesPerSecond(memory->bytes(), options_.threads);
    }
    report_.Line("  {:<44} {:>14}", gpu_ != nullptr ? "BF16 matrix product" : "FP32 multiply-add",
                 FormatRate(arithmetic_rate_, Bottleneck::kArithmetic));
    report_.Line("  {:<44} {:>14}", "memory read", FormatRate(memory_rate_, Bottleneck::kMemory));
    return OkStatus();
  }

  StatusOr<Model> ModelToMeasure() {
    if (!options_.model) {
      sizes_.model.shape.kv_type = options_.kv_type;
      config_.program = ExampleProgram(sizes_.model.shape);
      config_.quantization.on_load = options_.quantization;
      RETURN_IF_ERROR(AssignEncodings(config_.quantization, config_.program));
    }
    report_.Heading(fmt::format(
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
        RETURN_IF_ERROR(report_.Skip(name, rate.status()));
        continue;
      }
      const double ceiling =
          benchmark.bottleneck == Bottleneck::kMemory ? memory_rate_ : arithmetic_rate_;
      report_.Line("  {:<44} {:>14} {:>4.0f}% of the ceiling", name,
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
    report_.Heading("Step times");
    for (const StepShape& step_shape : sizes_.steps) {
      const StatusOr<absl::Duration> time = timer.Time(model, step_shape);
      if (!time.ok()) {
        RETURN_IF_ERROR(report_.Skip(step_shape.Name(), time.status()));
        continue;
      }
      report_.Line("  {:<44} {:>11.2f} ms {:>8.0f} tokens/s{}", step_shape.Name(),
                   absl::ToDoubleMilliseconds(*time),
                   step_shape.tokens() / absl::ToDoubleSeconds(*time),
                   Comparison(step_shape, *time));
    }
    return OkStatus();
  }

  Status ReportTransfers(const StepTimer& timer, const Model& model) {
    const int64_t block_bytes = model.program.kv.page_bytes();
    const auto report = [&](std::string_view name, double rate) {
      report_.Line("  {:<44} {:>14}", name, FormatRate(rate, Bottleneck::kMemory));
    };
    report_.Heading(fmt::format("Transfers, in blocks of {}", FormatSize(block_bytes)));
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
        report_.Line("  FAILED: {}", Message(disk.status()));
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
    hardware_.device_cache = blocks * program.kv.page_bytes();
    return OkStatus();
  }

  Status WriteProfile(const StepTimer& timer, const Model& model) {
    report_.Heading(fmt::format("Timing steps for {}", options_.profile->string()));
    ASSIGN_OR_RETURN(hardware_.step, MeasureStepTiming(timer, model, sizes_.timing));
    SetCacheSizes(model.program.kv, hardware_);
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
  Report report_;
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
