#include "engine/cpu/cpu_device.h"

#include <fmt/format.h>

#include "engine/cpu/cpu_backend.h"
#include "engine/cpu/cpu_weight.h"
#include "engine/cpu/pages.h"
#include "engine/cpu/simd_kernels.h"

namespace rekindle {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const cpu::SimdKernels& simd) : simd_(simd) {}

  // Raise the version with any change to the KV's layout or to the bits that a kernel computes.
  std::string kv_format(KvType type) const override {
    return fmt::format("cpu-{}-{}", simd_.name, type == KvType::k8Bit ? "i8-v1" : "f16-v1");
  }

  StatusOr<std::unique_ptr<DeviceWeight>> Upload(const Weight& weight,
                                                 const WeightData& data) override {
    return cpu::PackWeight(weight, data, {simd_.panel_columns, simd_.trims_bf16()}, arena_);
  }

  StatusOr<std::unique_ptr<HostMemory>> AllocateHost(int64_t size_bytes) override {
    return cpu::MapBlockPages(size_bytes);
  }

  StatusOr<std::unique_ptr<Backend>> NewBackend(const Model& model,
                                                const BackendLimits& limits) override {
    return cpu::NewBackend(simd_, model, limits);
  }

 private:
  const cpu::SimdKernels simd_;
  cpu::Arena arena_;
};

}  // namespace

std::unique_ptr<Device> NewCpuDevice() {
  return std::make_unique<CpuDevice>(cpu::SupportedSimd().front());
}

std::vector<std::string> CpuTargets() {
  std::vector<std::string> names;
  for (const cpu::SimdKernels& simd : cpu::SupportedSimd()) names.emplace_back(simd.name);
  return names;
}

StatusOr<std::unique_ptr<Device>> NewCpuDevice(std::string_view target) {
  for (const cpu::SimdKernels& simd : cpu::SupportedSimd()) {
    if (simd.name == target) return std::make_unique<CpuDevice>(simd);
  }
  return FailedPrecondition("this machine has no SIMD target \"{}\"; it has {}", target,
                            fmt::join(CpuTargets(), ", "));
}

}  // namespace rekindle
