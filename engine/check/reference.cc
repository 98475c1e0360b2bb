#include "engine/check/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "engine/bf16.h"

namespace rekindle {
namespace {

using enum Activation;

struct PlainWeights final : Weights {
  std::vector<float> values;
};

class ReferenceDevice final : public Device {
 public:
  std::string kv_format(KvType /*type*/) const override { return "reference"; }

  StatusOr<std::unique_ptr<Weights>> Upload(WeightsKind /*use*/,
                                            std::span<const TensorView> parts) override {
    auto weights = std::make_unique<PlainWeights>();
    for (const TensorView& part : parts) {
      if (part.type != ElementType::kBf16) return Unimplemented("the reference takes only BF16");
      std::vector<uint16_t> bits(part.rows * part.columns);
      std::memcpy(bits.data(), part.data, bits.size() * sizeof(uint16_t));
      std::ranges::transform(bits, std::back_inserter(weights->values), FloatFromBf16);
    }
    return weights;
  }

  StatusOr<std::unique_ptr<HostMemory>> AllocateHost(int64_t /*size_bytes*/) override {
    return Unimplemented("the reference holds only weights");
  }
  StatusOr<std::unique_ptr<Backend>> NewBackend(const Network& /*network*/,
                                                const BackendLimits& /*limits*/) override {
    return Unimplemented("the reference holds only weights");
  }
};

const std::vector<float>& ValuesOf(const Weights& weights) {
  return dynamic_cast<const PlainWeights&>(weights).values;
}

float Dot(std::span<const float> a, const float* b) {
  return std::transform_reduce(a.begin(), a.end(), b, 0.0F);
}

void Normalize(std::span<float> x, const Weights& scale, float epsilon) {
  const float rms = std::sqrt(Dot(x, x.data()) / static_cast<float>(x.size()) + epsilon);
  const std::vector<float>& scales = ValuesOf(scale);
  for (size_t i = 0; i < x.size(); ++i) x[i] *= scales[i] / rms;
}

void Rotate(std::span<float> head, int position, std::span<const float> frequencies) {
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const float angle = static_cast<float>(position) * frequencies[i];
    const float low = head[i];
    const float high = head[i + frequencies.size()];
    head[i] = low * std::cos(angle) - high * std::sin(angle);
    head[i + frequencies.size()] = high * std::cos(angle) + low * std::sin(angle);
  }
}

void Mix(std::span<float> head) {
  const size_t run = HadamardSize(static_cast<int>(head.size()));
  const float entry = 1 / std::sqrt(static_cast<float>(run));
  const std::vector<float> plain(head.begin(), head.end());
  for (size_t i = 0; i < head.size(); ++i) {
    head[i] = 0;
    for (size_t j = 0; j < run; ++j) {
      head[i] += (std::popcount(i & j) % 2 == 0 ? entry : -entry) * plain[i / run * run + j];
    }
  }
}

std::vector<float> Multiply(std::span<const float> in, size_t depth,
                            std::span<const float> matrix) {
  std::vector<float> out;
  for (size_t row = 0; row < in.size(); row += depth) {
    for (size_t column = 0; column < matrix.size(); column += depth) {
      out.push_back(Dot(in.subspan(row, depth), &matrix[column]));
    }
  }
  return out;
}

}  // namespace

std::unique_ptr<Device> NewReferenceDevice() { return std::make_unique<ReferenceDevice>(); }

ReferenceKernels::ReferenceKernels(const ModelShape& shape, const Step& step, ReferenceKv& kv)
    : shape_(shape), kv_(kv) {
  for (const Slice& slice : step.slices) {
    for (int i = 0; i < std::ssize(slice.tokens); ++i) rows_.push_back({&slice, i});
  }
}

std::span<float> ReferenceKernels::Head(Activation activation, size_t row, int head) {
  return std::span(values(activation))
      .subspan(row * ActivationWidth(activation, shape_) + head * shape_.head_size,
               shape_.head_size);
}

std::span<float> ReferenceKernels::Stored(int layer, const Slice& slice, int position,
                                          int kv_head) {
  const size_t size = shape_.head_size;
  std::vector<float>& page = kv_[{layer, slice.blocks[position / kBlockTokens]}];
  page.resize(size * 2 * shape_.kv_heads * kBlockTokens, NAN);
  return std::span(page).subspan((kv_head * kBlockTokens + position % kBlockTokens) * size, size);
}

void ReferenceKernels::Embed(const Weights& table) {
  std::vector<float>& residual = values(kResidual);
  residual.clear();
  for (const Row& row : rows_) {
    const auto first =
        ValuesOf(table).begin() + ptrdiff_t{shape_.hidden} * row.slice->tokens[row.index];
    residual.insert(residual.end(), first, first + shape_.hidden);
  }
}

void ReferenceKernels::Norm(const Weights& scale) {
  const std::span<float> normed = values(kNormed) = values(kResidual);
  for (size_t first = 0; first < normed.size(); first += shape_.hidden) {
    Normalize(normed.subspan(first, shape_.hidden), scale, shape_.norm_epsilon);
  }
}

void ReferenceKernels::AddAndNorm(const Weights& scale) {
  std::vector<float>& residual = values(kResidual);
  std::ranges::transform(residual, values(kProjected), residual.begin(), std::plus());
  Norm(scale);
}

void ReferenceKernels::MatMul(Activation in, const Weights& matrix, const Weights* bias,
                              Activation out) {
  std::vector<float>& result = values(out);
  result = Multiply(values(in), ActivationWidth(in, shape_), ValuesOf(matrix));
  if (bias == nullptr) return;
  const std::vector<float>& addends = ValuesOf(*bias);
  for (size_t i = 0; i < result.size(); ++i) result[i] += addends[i % addends.size()];
}

void ReferenceKernels::SwiGlu(const Weights& gate_up) {
  const std::span<const float> both = ValuesOf(gate_up);
  const auto half = [&](size_t which) {
    return Multiply(values(kNormed), shape_.hidden,
                    both.subspan(which * both.size() / 2, both.size() / 2));
  };
  std::vector<float>& gated = values(kGated) = half(0);
  std::ranges::transform(gated, half(1), gated.begin(),
                         [](float gate, float up) { return gate / (1 + std::exp(-gate)) * up; });
}

void ReferenceKernels::RotateAndStoreKv(int layer, const Weights* query_scale,
                                        const Weights* key_scale) {
  for (size_t row = 0; row < rows_.size(); ++row) {
    const int position = rows_[row].position();
    for (int head = 0; head < shape_.heads + 2 * shape_.kv_heads; ++head) {
      const std::span<float> x = Head(kQkv, row, head);
      const int kv_head = head - shape_.heads;
      if (kv_head < shape_.kv_heads) {
        if (const Weights* scale = kv_head < 0 ? query_scale : key_scale) {
          Normalize(x, *scale, shape_.norm_epsilon);
        }
        Rotate(x, position, shape_.rope_frequencies);
        if (shape_.kv_type == KvType::k8Bit) Mix(x);
      }
      if (kv_head >= 0) {
        std::ranges::copy(x, Stored(layer, *rows_[row].slice, position, kv_head).begin());
      }
    }
  }
}

void ReferenceKernels::AttendOne(int layer, size_t row, int head) {
  const Slice& slice = *rows_[row].slice;
  const int kv_head = head / (shape_.heads / shape_.kv_heads);
  const std::span<const float> query = Head(kQkv, row, head);
  std::vector<float> weights(rows_[row].position() + 1);
  for (int key = 0; key < std::ssize(weights); ++key) {
    weights[key] = Dot(query, Stored(layer, slice, key, kv_head).data()) /
                   std::sqrt(static_cast<float>(shape_.head_size));
  }
  const float top = std::ranges::max(weights);
  for (float& weight : weights) weight = std::exp(weight - top);
  const float total = std::reduce(weights.begin(), weights.end());
  const std::span<float> out = Head(kAttended, row, head);
  for (int key = 0; key < std::ssize(weights); ++key) {
    const std::span<const float> value = Stored(layer, slice, key, shape_.kv_heads + kv_head);
    const float share = weights[key] / total;
    for (size_t i = 0; i < out.size(); ++i) out[i] += share * value[i];
  }
}

void ReferenceKernels::Attend(int layer) {
  values(kAttended).assign(rows_.size() * ActivationWidth(kAttended, shape_), 0);
  for (size_t row = 0; row < rows_.size(); ++row) {
    for (int head = 0; head < shape_.heads; ++head) AttendOne(layer, row, head);
  }
}

void ReferenceKernels::KeepSampledRows() {
  const auto is_dropped = [](const Row& row) {
    return !row.slice->sample || row.index + 1 < std::ssize(row.slice->tokens);
  };
  for (const Activation activation : {kResidual, kAttended}) {
    const size_t width = ActivationWidth(activation, shape_);
    std::vector<float> kept;
    for (size_t i = 0; i < values(activation).size(); ++i) {
      if (!is_dropped(rows_[i / width])) kept.push_back(values(activation)[i]);
    }
    values(activation) = std::move(kept);
  }
  std::erase_if(rows_, is_dropped);
}

}  // namespace rekindle
