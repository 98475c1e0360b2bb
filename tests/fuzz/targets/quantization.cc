// The input is a config.json, a NUL, a safetensors header, a NUL and the tensors' data.
#include "engine/weights/quantization.h"

#include <fmt/format.h>

#include <array>
#include <bit>

#include "engine/weights/readers/stored_weight.h"
#include "engine/weights/weight_values.h"
#include "tests/fuzz/targets/targets.h"
#include "tests/support/files.h"

namespace rekindle::fuzz {
namespace {

bool RunQuantization(std::string_view input) {
  static const TempFolder folder;
  const auto [config, file] = Halves(input);
  const StatusOr<JsonFields> json = JsonFields::Parse(config, "config.json");
  if (!json.ok()) return false;
  const StatusOr<Quantization> quantization = ReadQuantization(*json, folder.path(), std::nullopt);
  if (!quantization.ok()) return false;
  Program program;
  program.weights = {{.role = WeightRole::kGateUp,
                      .experts = 1,
                      .rows = 16,
                      .columns = 64,
                      .parts = {{"{expert}.a.weight", 8}, {"{expert}.b.weight", 8}},
                      .fused_name = "e.ab"}};
  if (!AssignEncodings(*quantization, program).ok()) return false;
  REKINDLE_CHECK(CheckEncoding(program.weights[0]).ok());

  const auto [header, bytes] = Halves(file);
  const auto size = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  WriteFile(folder.path() / "model.safetensors",
            std::string(size.data(), size.size()).append(header).append(bytes));
  const StatusOr<StoredWeights> stored = OpenWeights(folder.path());
  if (!stored.ok()) return false;
  const auto found = FindWeights(program, *quantization, *stored);
  WeightData data;
  if (!found.ok() || !ReadWeight(found->front(), data).ok()) return false;
  const Weight& weight = found->front().weight;
  REKINDLE_CHECK(CheckWeightData(weight, data).ok());
  std::vector<float> values(weight.columns);
  for (int row = 0; row < weight.rows; ++row) DecodeRow(weight, data, row, values);
  return true;
}

struct SeedTensor {
  const char* name;
  const char* type;
  std::vector<int> shape;
  int element_bytes;
  char filler = 0x21;
};

// Each of `modules` gets all of `tensors`.
std::string QuantizationSeed(std::string_view settings, const std::vector<SeedTensor>& tensors,
                             const std::vector<const char*>& modules = {"0.a.", "0.b."}) {
  std::vector<std::string> entries;
  std::string data;
  for (const char* module : modules) {
    for (const auto& [name, type, shape, element_bytes, filler] : tensors) {
      size_t size = element_bytes;
      for (const int each : shape) size *= each;
      entries.push_back(
          fmt::format(R"("{}{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", module,
                      name, type, fmt::join(shape, ","), data.size(), data.size() + size));
      data.append(size, filler);
    }
  }
  return fmt::format(R"({{"quantization_config":{}}}{}{{{}}}{}{})", settings, '\0',
                     fmt::join(entries, ","), '\0', data);
}

std::vector<std::string> QuantizationSeeds() {
  const SeedTensor fp8 = {"weight", "F8_E4M3", {8, 64}, 1};
  return {
      QuantizationSeed(
          R"({"quant_method":"fp8","weight_block_size":[3,32],"ignored_layers":["x.*y"]})",
          {fp8, {"weight_scale_inv", "BF16", {3, 2}, 2}}),
      QuantizationSeed(R"({"quant_method":"modelopt","quant_algo":"FP8","ignore":["*.c"]})",
                       {fp8, {"weight_scale", "F32", {}, 4}, {"input_scale", "F32", {}, 4}}),
      QuantizationSeed(R"({"quant_method":"compressed-tensors","format":"pack-quantized",
"ignore":["re:.*(c|d)$"],"config_groups":{"g":{"targets":["Linear"],"weights":{"num_bits":4,
"type":"int","strategy":"group","group_size":32,"symmetric":false,"actorder":"group"}}}})",
                       {{"weight_packed", "I32", {8, 8}, 4},
                        {"weight_scale", "F32", {8, 2}, 4},
                        {"weight_zero_point", "I32", {1, 2}, 4},
                        {"weight_g_idx", "I32", {64}, 4, '\xff'}}),
      QuantizationSeed(R"({"quant_method":"awq","bits":4,"group_size":32,"zero_point":true})",
                       {{"qweight", "I32", {64, 1}, 4},
                        {"scales", "F16", {2, 8}, 2},
                        {"qzeros", "I32", {2, 1}, 4}}),
      QuantizationSeed(R"({"quant_method":"gptq","bits":4,"group_size":-1,"sym":true,
"dynamic":{"+:\\d\\.[ab]":{"bits":8}}})",
                       {{"qweight", "I32", {16, 8}, 4},
                        {"scales", "F16", {1, 8}, 2},
                        {"qzeros", "I32", {1, 2}, 4, 0x7f},
                        {"g_idx", "I32", {64}, 4, 0}}),
      QuantizationSeed(R"({"quant_method":"mxfp4"})",
                       {{"_blocks", "U8", {1, 16, 2, 16}, 1}, {"_scales", "U8", {1, 16, 2}, 1}},
                       {"e.ab"}),
  };
}

}  // namespace

Target QuantizedWeights() { return {"quantization", RunQuantization, QuantizationSeeds}; }

}  // namespace rekindle::fuzz
