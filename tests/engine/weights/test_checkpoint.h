// Writes, changes and loads small checkpoints.
#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "engine/backend.h"

namespace rekindle {

// Returns the folder of a model that scripts/goldens/quantized.py made.
std::filesystem::path QuantizedModel(std::string_view name);

struct TestTensor {
  std::string type;
  std::vector<int64_t> shape;
  std::string bytes{};

  template <typename T>
  void Set(size_t index, T value) {
    bytes.resize(std::max(bytes.size(), (index + 1) * sizeof value));
    std::memcpy(&bytes[index * sizeof value], &value, sizeof value);
  }
};
using TestTensors = std::map<std::string, TestTensor>;

TestTensors ReadTensors(const std::filesystem::path& folder);
void WriteTensors(const std::filesystem::path& folder, const TestTensors& tensors);

struct Uploaded {
  Weight weight;
  WeightData data;

  // Returns [rows of all experts][columns].
  std::vector<float> Values() const;
};

// A device that only keeps what it is given, in that order.
class RecordingDevice final : public Device {
 public:
  std::string kv_format(KvType /*type*/) const override { return "none"; }
  StatusOr<std::unique_ptr<DeviceWeight>> Upload(const Weight& weight,
                                                 const WeightData& data) override {
    uploads.push_back({weight, data});
    return std::make_unique<DeviceWeight>();
  }
  StatusOr<std::unique_ptr<HostMemory>> AllocateHost(int64_t /*size_bytes*/) override {
    return Unimplemented("no memory");
  }
  StatusOr<std::unique_ptr<Backend>> NewBackend(const Model& /*model*/,
                                                const BackendLimits& /*limits*/) override {
    return Unimplemented("no backend");
  }

  std::vector<Uploaded> uploads;
};

StatusOr<Model> LoadFolder(const std::filesystem::path& folder, Device& device);

// Returns the values of each weight by its name.
StatusOr<std::map<std::string, std::vector<float>>> LoadValues(const std::filesystem::path& folder);

}  // namespace rekindle
