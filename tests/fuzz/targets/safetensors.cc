// The input is a whole file. If it starts with a brace, it is instead a JSON header, a NUL and the
// tensors' data.
#include "engine/weights/safetensors.h"

#include <array>
#include <bit>

#include "engine/weights/readers/stored_weight.h"
#include "tests/fuzz/targets/targets.h"
#include "tests/support/files.h"

namespace rekindle::fuzz {
namespace {

std::string SafetensorsBytes(std::string_view input) {
  if (!input.starts_with('{')) return std::string(input);
  const auto [header, data] = Halves(input);
  const auto size = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return std::string(size.data(), size.size()).append(header).append(data);
}

bool RunSafetensors(std::string_view input) {
  static const TempFolder folder;
  WriteFile(folder.path() / "model.safetensors", SafetensorsBytes(input));
  const StatusOr<StoredWeights> weights = OpenWeights(folder.path());
  if (!weights.ok()) return false;
  for (const auto& [name, tensor] : weights->tensors) {
    REKINDLE_CHECK(tensor.offset > 8 && tensor.size_bytes >= 0);
    REKINDLE_CHECK(tensor.offset + tensor.size_bytes <= tensor.file->size_bytes());
  }
  Program program;
  program.weights = {
      {.role = WeightRole::kEmbedding,
       .rows = 2,
       .columns = 2,
       .parts = {{"model.embed_tokens.weight", 2}}},
      {.role = WeightRole::kVector, .rows = 1, .columns = 2, .parts = {{"norm", 2}}}};
  const auto found = FindWeights(program, {}, *weights);
  if (!found.ok()) return false;
  WeightData data;
  for (const StoredWeight& weight : *found) REKINDLE_CHECK(ReadWeight(weight, data).ok());
  REKINDLE_CHECK(weights->files[0]->HashContent().ok());
  return true;
}

std::vector<std::string> SafetensorsSeeds() {
  const std::string tied = std::string(R"({"__metadata__":{"format":"pt"},
"model.embed_tokens.weight":{"dtype":"BF16","shape":[2,2],"data_offsets":[0,8]},
"lm_head.weight":{"dtype":"BF16","shape":[2,2],"data_offsets":[8,16]},
"rotary_emb.inv_freq":{"dtype":"F16","shape":[],"data_offsets":[24,26]},
"norm":{"dtype":"F32","shape":[2],"data_offsets":[16,24]}})") +
                           std::string(27, '\0');
  return {tied, SafetensorsBytes(tied)};
}

}  // namespace

Target Safetensors() { return {"safetensors", RunSafetensors, SafetensorsSeeds}; }

}  // namespace rekindle::fuzz
