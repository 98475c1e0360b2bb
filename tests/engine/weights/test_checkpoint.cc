#include "tests/engine/weights/test_checkpoint.h"

#include <nlohmann/json.hpp>

#include "engine/models/model_config.h"
#include "engine/weights/load_model.h"
#include "engine/weights/weight_values.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {

std::filesystem::path QuantizedModel(std::string_view name) {
  return std::filesystem::absolute("tests/engine/weights/data") / name;
}

TestTensors ReadTensors(const std::filesystem::path& folder) {
  TestTensors tensors;
  const StoredWeights stored = Must(OpenWeights(folder));
  for (const auto& [name, tensor] : stored.tensors) {
    std::string bytes(tensor.size_bytes, '\0');
    EXPECT_TRUE(IsOk(tensor.file->Read(tensor.offset, std::as_writable_bytes(std::span(bytes)))));
    tensors[name] = {tensor.type, tensor.shape, bytes};
  }
  return tensors;
}

void WriteTensors(const std::filesystem::path& folder, const TestTensors& tensors) {
  nlohmann::json header = nlohmann::json::object();
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", tensor.type},
                    {"shape", tensor.shape},
                    {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
    data += tensor.bytes;
  }
  const std::string text = header.dump();
  const uint64_t size = text.size();
  WriteFile(folder / "model.safetensors",
            std::string(reinterpret_cast<const char*>(&size), sizeof size) + text + data);
}

std::vector<float> Uploaded::Values() const {
  std::vector<float> values(weight.elements());
  for (int64_t row = 0; row < weight.total_rows(); ++row) {
    DecodeRow(weight, data, row, std::span(values).subspan(row * weight.columns, weight.columns));
  }
  return values;
}

StatusOr<Model> LoadFolder(const std::filesystem::path& folder, Device& device) {
  ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfig(folder));
  ASSIGN_OR_RETURN(const StoredWeights stored, OpenWeights(folder));
  return LoadModel(config.program, config.quantization, stored, device);
}

StatusOr<std::map<std::string, std::vector<float>>> LoadValues(
    const std::filesystem::path& folder) {
  RecordingDevice device;
  RETURN_IF_ERROR(LoadFolder(folder, device).status());
  std::map<std::string, std::vector<float>> values;
  for (const Uploaded& upload : device.uploads) values[upload.weight.name()] = upload.Values();
  return values;
}

}  // namespace rekindle
