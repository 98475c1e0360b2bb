#include "tests/engine/cpu/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

namespace rekindle {
namespace {

using Row = std::vector<double>;
using Matrix = std::vector<Row>;

struct ReferenceWeights final : Weights {
  Matrix rows;  // A vector has one row.
};

const Matrix& RowsOf(const Weights& weights) {
  return dynamic_cast<const ReferenceWeights&>(weights).rows;
}

double Element(const TensorView& tensor, int64_t index) {
  if (tensor.type == ElementType::kF32) {
    float value = 0;
    std::memcpy(&value, tensor.data + index * 4, 4);
    return value;
  }
  uint16_t bits = 0;
  std::memcpy(&bits, tensor.data + index * 2, 2);
  if (tensor.type == ElementType::kBf16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const int exponent = bits >> 10 & 31;
  const int mantissa = (bits & 1023) + (exponent > 0 ? 1024 : 0);
  return std::ldexp(bits >> 15 != 0 ? -mantissa : mantissa, std::max(exponent, 1) - 25);
}

double RoundToHalf(double value) {
  if (value == 0) return 0;
  const double unit = std::ldexp(1, std::max(std::ilogb(value), -14) - 10);
  return std::clamp(std::nearbyint(value / unit) * unit, -65504.0, 65504.0);
}

double Dot(const double* a, const double* b, size_t size) {
  return std::inner_product(a, a + size, b, 0.0);
}

class ReferenceDevice final : public Device {
 public:
  std::string kv_format(KvType /*type*/) const override { return "reference"; }

  StatusOr<std::unique_ptr<Weights>> Upload(WeightsKind use,
                                            std::span<const TensorView> parts) override {
    auto weights = std::make_unique<ReferenceWeights>();
    for (const TensorView& part : parts) {
      for (int64_t i = 0; i < part.rows * part.columns; ++i) {
        if (weights->rows.empty() || (use != WeightsKind::kVector && i % part.columns == 0)) {
          weights->rows.emplace_back();
        }
        weights->rows.back().push_back(Element(part, i));
      }
    }
    return weights;
  }

  StatusOr<std::unique_ptr<HostMemory>> AllocateHost(int64_t /*size_bytes*/) override {
    return Unimplemented("the reference only holds weights");
  }

  StatusOr<std::unique_ptr<Backend>> NewBackend(const Network& /*network*/,
                                                const BackendLimits& /*limits*/) override {
    return Unimplemented("the reference only holds weights");
  }
};

// Computes one token at a time, and gives logits for each.
class ReferenceKernels final : public Kernels {
 public:
  explicit ReferenceKernels(const ModelShape& shape) : shape_(shape), history_(shape.layers) {}

  void SetToken(Token token) { token_ = token; }
  const Row& logits() { return rows_[Activation::kLogits]; }

  void Embed(const Weights& table) override {
    rows_[Activation::kResidual] = RowsOf(table)[token_];
  }

  void Norm(const Weights& scale) override {
    Row& normed = rows_[Activation::kNormed] = rows_[Activation::kResidual];
    NormInPlace(normed.data(), RowsOf(scale)[0]);
  }

  void AddAndNorm(const Weights& scale) override {
    for (int i = 0; i < shape_.hidden; ++i) {
      rows_[Activation::kResidual][i] += rows_[Activation::kProjected][i];
    }
    Norm(scale);
  }

  void MatMul(Activation in, const Weights& matrix, const Weights* bias, Activation out) override {
    Row result;
    for (const Row& row : RowsOf(matrix)) {
      const double offset = bias != nullptr ? RowsOf(*bias)[0][result.size()] : 0;
      result.push_back(Dot(row.data(), rows_[in].data(), row.size()) + offset);
    }
    rows_[out] = result;
  }

  void SwiGlu(const Weights& gate_up) override {
    MatMul(Activation::kNormed, gate_up, nullptr, Activation::kGated);
    Row& gated = rows_[Activation::kGated];
    for (int i = 0; i < shape_.intermediate; ++i) {
      gated[i] = gated[i] / (1 + std::exp(-gated[i])) * gated[shape_.intermediate + i];
    }
    gated.resize(shape_.intermediate);
  }

  void RotateAndStoreKv(int layer, const Weights* query_scale, const Weights* key_scale) override {
    Row& qkv = rows_[Activation::kQkv];
    for (int head = 0; head < shape_.heads + shape_.kv_heads; ++head) {
      const Weights* scale = head < shape_.heads ? query_scale : key_scale;
      if (scale != nullptr) NormInPlace(Head(qkv, head), RowsOf(*scale)[0]);
      Rotate(Head(qkv, head), static_cast<float>(history_[layer].size()));
    }
    Row& stored = history_[layer].emplace_back(qkv);
    std::ranges::transform(stored, stored.begin(), RoundToHalf);
  }

  void Attend(int layer) override {
    Row& attended = rows_[Activation::kAttended] = Row(shape_.heads * shape_.head_size);
    for (int head = 0; head < shape_.heads; ++head) {
      const int key_head = shape_.heads + head / (shape_.heads / shape_.kv_heads);
      const double* query = Head(rows_[Activation::kQkv], head);
      Row scores;
      for (Row& stored : history_[layer]) {
        scores.push_back(Dot(query, Head(stored, key_head), shape_.head_size) /
                         std::sqrt(shape_.head_size));
      }
      const double peak = std::ranges::max(scores);
      double total = 0;
      for (double& score : scores) total += score = std::exp(score - peak);
      for (size_t key = 0; key < scores.size(); ++key) {
        const double* value = Head(history_[layer][key], key_head + shape_.kv_heads);
        const double weight = scores[key] / total;
        for (int i = 0; i < shape_.head_size; ++i) Head(attended, head)[i] += weight * value[i];
      }
    }
  }

  void KeepSampledRows() override {}

 private:
  double* Head(Row& row, size_t head) const { return &row[head * shape_.head_size]; }

  void NormInPlace(double* values, const Row& scale) const {
    const double mean = Dot(values, values, scale.size()) / static_cast<double>(scale.size());
    for (size_t i = 0; i < scale.size(); ++i) {
      values[i] *= scale[i] / std::sqrt(mean + shape_.norm_epsilon);
    }
  }

  void Rotate(double* head, float position) const {
    const int half = shape_.head_size / 2;
    for (int i = 0; i < half; ++i) {
      const double angle = position * shape_.rope_frequencies[i];
      const double x = head[i];
      const double y = head[half + i];
      head[i] = x * std::cos(angle) - y * std::sin(angle);
      head[half + i] = y * std::cos(angle) + x * std::sin(angle);
    }
  }

  const ModelShape& shape_;
  Token token_ = 0;
  std::map<Activation, Row> rows_;
  std::vector<Matrix> history_;  // [layer][position]: kQkv as stored.
};

}  // namespace

std::unique_ptr<Device> NewReferenceDevice() { return std::make_unique<ReferenceDevice>(); }

std::vector<double> ReferenceLogits(const Network& network, std::span<const Token> tokens) {
  ReferenceKernels kernels(network.shape());
  std::vector<double> logits;
  for (const Token token : tokens) {
    kernels.SetToken(token);
    network.Forward(kernels);
    logits.insert(logits.end(), kernels.logits().begin(), kernels.logits().end());
  }
  return logits;
}

}  // namespace rekindle
