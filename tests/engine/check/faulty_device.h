#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/cpu/cpu_device.h"

namespace rekindle {

struct Faults {
  std::function<void(const Weight&, WeightData&)> in_weights = [](const Weight&, WeightData&) {};
  std::function<void(Op&)> in_ops = [](Op&) {};
  std::function<void(KvLayout&)> in_layout = [](KvLayout&) {};
};

// A CPU that changes the weights and the operations that it is given.
class FaultyDevice final : public Device {
 public:
  explicit FaultyDevice(Faults faults) : faults_(std::move(faults)) {}

  std::string kv_format(KvType type) const override { return cpu_->kv_format(type); }
  StatusOr<std::unique_ptr<HostMemory>> AllocateHost(int64_t size_bytes) override {
    return cpu_->AllocateHost(size_bytes);
  }
  StatusOr<std::unique_ptr<DeviceWeight>> Upload(const Weight& weight,
                                                 const WeightData& data) override {
    WeightData changed = data;
    faults_.in_weights(weight, changed);
    return cpu_->Upload(weight, changed);
  }
  StatusOr<std::unique_ptr<Backend>> NewBackend(const Model& model,
                                                const BackendLimits& limits) override {
    Model& changed = *models_.emplace_back(std::make_unique<Model>(model));
    std::ranges::for_each(changed.program.ops, faults_.in_ops);
    faults_.in_layout(changed.program.kv);
    return cpu_->NewBackend(changed, limits);
  }

 private:
  const Faults faults_;
  const std::unique_ptr<Device> cpu_ = NewCpuDevice();
  std::vector<std::unique_ptr<Model>> models_;
};

}  // namespace rekindle
