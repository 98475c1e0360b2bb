#include "engine/weights/packing/input_scales.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <variant>

#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

// A column may also be small because it is unused, so its factor is limited.
constexpr float kLargestInputFactor = 4;
// This many rows give the size of a column to within a few percent.
constexpr int64_t kSampledRows = 1024;

// Returns the matrix by which an operation multiplies `value`, if that is all that it does with it.
std::optional<WeightId> MatrixAppliedTo(ValueId value, const Op& op) {
  if (const auto* linear = std::get_if<op::Linear>(&op)) return linear->matrix;
  if (const auto* gated = std::get_if<op::GatedLinear>(&op)) return gated->gate_up;
  const auto* experts = std::get_if<op::Experts>(&op);
  if (experts != nullptr && experts->in == value) return experts->gate_up;
  return std::nullopt;
}

// Adds the matrices that multiply `value`. Returns false if anything else depends on it.
bool FindMatricesAppliedTo(ValueId value, const Program& program, std::vector<WeightId>& matrices) {
  for (const Op& op : program.ops) {
    if (std::ranges::count(ValuesRead(op), value) == 0) continue;
    if (const auto* keep = std::get_if<op::KeepRows>(&op)) {
      if (!FindMatricesAppliedTo(keep->out, program, matrices)) return false;
    } else if (const std::optional<WeightId> matrix = MatrixAppliedTo(value, op)) {
      matrices.push_back(*matrix);
      // The gate of a shared expert is a matrix of one row.
      const auto* experts = std::get_if<op::Experts>(&op);
      if (experts != nullptr && experts->shared_gate) matrices.push_back(*experts->shared_gate);
    } else {
      return false;
    }
  }
  return true;
}

// Returns each column's mean magnitude, with every row counting equally. It looks only at the rows
// that make attention's values or an MLP's `up`, where large inputs show most clearly.
std::vector<float> ColumnSizes(const Weight& weight, const WeightData& floats) {
  const int rows = weight.role == WeightRole::kGateUp ? weight.rows / 2 : weight.parts.back().size;
  const int64_t all_rows = int64_t{rows} * weight.matrices();
  const int64_t samples = std::min(all_rows, kSampledRows);
  Weight unpacked = weight;
  unpacked.encoding = {};
  std::vector<float> sizes(weight.columns), values(weight.columns);
  for (int64_t sample = 0; sample < samples; ++sample) {
    const int64_t row = sample * all_rows / samples;
    DecodeRow(unpacked, floats, (row / rows + 1) * weight.rows - rows + row % rows, values);
    float total = 0;
    for (const float value : values) total += std::abs(value);
    if (!std::isnormal(total)) continue;
    for (int i = 0; i < weight.columns; ++i) sizes[i] += std::abs(values[i]) / total;
  }
  return sizes;
}

// Returns factors that bring the small columns up to the mean size.
std::vector<float> EqualizingFactors(const Weight& weight, const WeightData& floats) {
  std::vector<float> factors = ColumnSizes(weight, floats);
  const float mean =
      std::accumulate(factors.begin(), factors.end(), 0.0F) / static_cast<float>(factors.size());
  for (float& size : factors) {
    size = size == 0 ? 1 : std::clamp(mean / size, 1.0F, kLargestInputFactor);
  }
  return factors;
}

}  // namespace

InputScales::InputScales(const Program& program) {
  std::vector<int> readers(program.weights.size());
  for (const Op& op : program.ops) {
    for (const WeightId id : WeightsRead(op)) ++readers[id];
  }
  // The tables have 8 bits, so they would gain little.
  const auto may_change = [&](WeightId id) {
    const WeightRole role = program.weights[id].role;
    return readers[id] == 1 && role != WeightRole::kEmbedding && role != WeightRole::kLogits;
  };
  for (const Op& op : program.ops) {
    const auto* norm = std::get_if<op::Norm>(&op);
    if (norm == nullptr) continue;
    std::vector<WeightId> weights = {norm->scale};
    if (FindMatricesAppliedTo(norm->out, program, weights) &&
        std::ranges::all_of(weights, may_change)) {
      for (const WeightId id : weights) norm_of_[id] = norm->scale;
      offsets_[norm->scale] = norm->scale_offset;
    }
  }
}

float InputScales::OffsetOf(WeightId id) const {
  const auto found = offsets_.find(id);
  return found == offsets_.end() ? 0 : found->second;
}

std::vector<float> InputScales::FactorsFor(WeightId id, const Weight& weight,
                                           const WeightData& floats) {
  const auto norm = norm_of_.find(id);
  if (norm == norm_of_.end()) return {};
  const auto [settled, is_first] = factors_.try_emplace(norm->second);
  if (is_first && weight.encoding.format != WeightFormat::kFloat) {
    settled->second = EqualizingFactors(weight, floats);
  }
  std::vector<float> factors = settled->second;
  if (id == norm->second) {
    for (float& factor : factors) factor = 1 / factor;
  }
  return factors;
}

}  // namespace rekindle
