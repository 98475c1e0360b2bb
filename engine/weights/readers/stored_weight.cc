#include "engine/weights/readers/stored_weight.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_replace.h"
#include "engine/tensor_elements.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

StatusOr<StoredWeight> FindWeight(const Weight& weight, TensorTable& table) {
  StoredWeight found = {weight};
  found.weight.encoding = {};
  std::vector<WeightPart> parts = weight.parts;
  if (table.Find(weight.fused_name) != nullptr) parts = {{weight.fused_name, weight.rows}};
  for (int expert = 0; expert < weight.matrices(); ++expert) {
    for (const WeightPart& part : parts) {
      const std::string name = absl::StrReplaceAll(
          part.name, {{std::string(kExpertPlaceholder), std::to_string(expert)}});
      std::vector<int64_t> shape = {part.size};
      if (weight.role != WeightRole::kVector) shape.push_back(weight.columns);
      ASSIGN_OR_RETURN(
          found.parts.emplace_back(),
          table.Take(name, {"BF16", "F16", "F32"}, shape,
                     name == part.name ? ExpertSlice{weight.experts, expert} : ExpertSlice{}));
      const ElementType type = *ParseFloatType(found.parts.back().type());
      found.type = found.parts.size() == 1 || type == found.type ? type : ElementType::kF32;
    }
  }
  return found;
}

}  // namespace

StatusOr<std::vector<StoredWeight>> FindWeights(const Program& program,
                                                const Quantization& /*quantization*/,
                                                const StoredWeights& stored) {
  TensorTable table(stored);
  const auto embedding = std::ranges::find(program.weights, WeightRole::kEmbedding, &Weight::role);
  if (embedding != program.weights.end() &&
      std::ranges::count(program.weights, WeightRole::kLogits, &Weight::role) == 0) {
    RETURN_IF_ERROR(table.MergeTiedTables(embedding->name(), "lm_head.weight"));
  }
  std::vector<StoredWeight> found;
  for (const Weight& weight : program.weights) {
    ASSIGN_OR_RETURN(found.emplace_back(), FindWeight(weight, table));
  }
  RETURN_IF_ERROR(table.CheckNoneLeftOver());
  return found;
}

Status ReadWeight(const StoredWeight& stored, WeightData& data) {
  ResizeWeightData(stored.weight, stored.type, data);
  std::byte* next = data.values.data();
  for (const TensorSlice& part : stored.parts) {
    const ElementType type = *ParseFloatType(part.type());
    if (type == stored.type) {
      RETURN_IF_ERROR(part.ReadInto(std::span(next, part.size_bytes)));
      next += part.size_bytes;
      continue;
    }
    ASSIGN_OR_RETURN(const std::vector<std::byte> bytes, part.Read());
    for (int64_t index = 0; index < part.size_bytes / 2; ++index, next += 4) {
      const float value = ReadFloat(type, bytes.data(), index);
      std::memcpy(next, &value, 4);
    }
  }
  return OkStatus();
}

}  // namespace rekindle
