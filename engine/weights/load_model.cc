#include "engine/weights/load_model.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/weights/quantizer.h"
#include "engine/weights/readers/stored_weight.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

// Returns the order in which to upload weights of these sizes. A weight is held twice while its
// upload lasts. With the largest first, the spare copy fits into the memory of those still to come.
std::vector<WeightId> LargestFirst(const std::vector<int64_t>& sizes) {
  std::vector<WeightId> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](WeightId id) { return sizes[id]; });
  return order;
}

Status UploadInto(Model& model, WeightId id, const WeightData& data, Device& device) {
  const Weight& weight = model.program.weights[id];
  RETURN_IF_ERROR(CheckWeightData(weight, data));
  StatusOr<std::unique_ptr<DeviceWeight>> uploaded = device.Upload(weight, data);
  if (!uploaded.ok()) return WithContext(uploaded.status(), weight.name());
  model.weights[id] = *std::move(uploaded);
  return OkStatus();
}

}  // namespace

StatusOr<Model> LoadModel(const Program& program, const Quantization& quantization,
                          const StoredWeights& stored, Device& device) {
  ASSIGN_OR_RETURN(const std::vector<StoredWeight> found,
                   FindWeights(program, quantization, stored));
  std::vector<int64_t> sizes;
  for (const StoredWeight& each : found) {
    const RowBytes row = RowBytesOf(each.weight, each.type);
    sizes.push_back(each.weight.total_rows() * (row.values + row.scales + row.zeros));
  }
  Model model = {program, {}};
  model.weights.resize(found.size());
  Quantizer quantizer(program);
  WeightData data;
  for (const WeightId id : LargestFirst(sizes)) {
    RETURN_IF_ERROR(ReadWeight(found[id], data));
    Weight& weight = model.program.weights[id];
    weight.encoding = found[id].weight.encoding;
    if (quantization.on_load) {
      weight.encoding = EncodingOnLoad(weight, *quantization.on_load);
      ASSIGN_OR_RETURN(const WeightData packed, quantizer.Quantize(id, weight, data));
      RETURN_IF_ERROR(UploadInto(model, id, packed, device));
    } else {
      RETURN_IF_ERROR(UploadInto(model, id, data, device));
    }
  }
  return model;
}

Status ReadEmbeddings(const Program& program, const Quantization& quantization,
                      const StoredWeights& stored,
                      absl::FunctionRef<void(std::span<const float>)> visit) {
  ASSIGN_OR_RETURN(const std::vector<StoredWeight> found,
                   FindWeights(program, quantization, stored));
  const auto table = std::ranges::find(found, WeightRole::kEmbedding,
                                       [](const StoredWeight& each) { return each.weight.role; });
  REKINDLE_CHECK(table != found.end());
  WeightData data;
  RETURN_IF_ERROR(ReadWeight(*table, data));
  std::vector<float> values(table->weight.columns);
  for (int row = 0; row < table->weight.rows; ++row) {
    DecodeRow(table->weight, data, row, values);
    visit(values);
  }
  return OkStatus();
}

StatusOr<Model> RandomModel(const Program& program, uint64_t seed, Device& device) {
  std::vector<int64_t> sizes;
  for (const Weight& weight : program.weights) {
    RETURN_IF_ERROR(CheckEncoding(weight));
    sizes.push_back(WeightBytes(weight));
  }
  Model model = {program, {}};
  model.weights.resize(sizes.size());
  for (const WeightId id : LargestFirst(sizes)) {
    RETURN_IF_ERROR(UploadInto(model, id, RandomWeightData(program.weights[id], seed), device));
  }
  return model;
}

}  // namespace rekindle
