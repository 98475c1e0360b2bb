// The reference's operations that read or write the cache.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/check/reference.h"
#include "engine/check/reference_math.h"

namespace rekindle {
namespace {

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

std::span<float> HeadOf(std::span<float> heads, size_t head, size_t size) {
  return heads.subspan(head * size, size);
}

double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

std::vector<float> UnitVector(std::span<const float> x, double length) {
  const double scale = length / std::sqrt(reference::Dot(x, x.data()) + 1e-6);
  std::vector<float> unit;
  for (const float element : x) unit.push_back(static_cast<float>(element * scale));
  return unit;
}

// Returns key * state, for one head's state.
std::vector<float> Recall(std::span<const float> state, std::span<const float> key) {
  std::vector<double> sums(state.size() / key.size());
  for (size_t k = 0; k < key.size(); ++k) {
    for (size_t v = 0; v < sums.size(); ++v) sums[v] += double{key[k]} * state[k * sums.size() + v];
  }
  return {sums.begin(), sums.end()};
}

// Sets state = state * decay + key^T * value * weight.
void Update(std::span<float> state, double decay, std::span<const float> key,
            std::span<const float> value, double weight) {
  for (size_t k = 0; k < key.size(); ++k) {
    for (size_t v = 0; v < value.size(); ++v) {
      float& element = state[k * value.size() + v];
      element = static_cast<float>(element * decay + key[k] * weight * value[v]);
    }
  }
}

}  // namespace

std::span<float> ReferenceStep::Stored(CacheGroup group, int layer, const Slice& slice,
                                       int position, int kv_head) {
  const int block = position / kBlockTokens;
  const BlockId id = group == CacheGroup::kFull
                         ? slice.blocks.at(block)
                         : slice.window_pages.at((block - shape_.FirstWindowBlock(slice.position)) *
                                                     shape_.window_pages +
                                                 program_.kv.LayerPlace(group, layer).page);
  const size_t size = program_.kv[group].head_size;
  std::vector<float>& page = kv_[{id, group, layer}];
  page.resize(size * 2 * program_.kv[group].kv_heads * kBlockTokens, NAN);
  return HeadOf(page, kv_head * kBlockTokens + position % kBlockTokens, size);
}

void ReferenceStep::Apply(const op::Rope& op) {
  const KvGroup& kv = program_.kv[op.group];
  const auto scales_of = [&](std::optional<WeightId> id) {
    return id ? WeightRow(*id) : std::vector<float>();
  };
  const std::vector<float> query_scales = scales_of(op.query_scale);
  const std::vector<float> key_scales = scales_of(op.key_scale);
  for (size_t row = 0; row < rows_.size(); ++row) {
    const int position = rows_[row].position();
    const auto head = [&](int index) { return HeadOf(RowOf(op.qkv, row), index, kv.head_size); };
    const auto prepare = [&](std::span<float> x, const std::vector<float>& scales) {
      if (!scales.empty()) reference::Normalize(x, scales, op.epsilon, op.scale_offset);
      Rotate(x, position, program_.rope_frequencies[op.frequencies]);
      if (kv.type == KvType::k8Bit) Mix(x);
    };
    const auto stored = [&](int kv_head, int from) {
      const std::span<float> to =
          Stored(op.group, op.kv_layer, *rows_[row].slice, position, kv_head);
      std::ranges::copy(head(from), to.begin());
      return to;
    };
    for (int query = 0; query < kv.heads; ++query) prepare(head(query), query_scales);
    for (int index = 0; index < kv.kv_heads; ++index) {
      const int key_head = kv.heads + index;
      const std::span<float> key = stored(index, key_head);
      const std::span<float> value =
          stored(kv.kv_heads + index, key_head + (op.values_from_keys ? 0 : kv.kv_heads));
      prepare(key, key_scales);
      if (op.normalizes_values) reference::Normalize(value, {}, op.epsilon);
      if (rounding_ == nullptr) continue;
      rounding_(key);
      rounding_(value);
    }
  }
}

void ReferenceStep::AttendOne(const op::Attention& op, size_t row, int head) {
  const KvGroup& kv = program_.kv[op.group];
  const int kv_head = head / (kv.heads / kv.kv_heads);
  const int end = rows_[row].position() + 1;
  const int begin = kv.window_tokens > 0 ? std::max(0, end - kv.window_tokens) : 0;
  const auto stored = [&](int position, int index) {
    return Stored(op.group, op.kv_layer, *rows_[row].slice, position, index);
  };
  const std::span<const float> query = HeadOf(RowOf(op.qkv, row), head, kv.head_size);
  std::vector<double> weights;
  for (int key = begin; key < end; ++key) {
    weights.push_back(reference::Dot(query, stored(key, kv_head).data()) * op.scale /
                      std::sqrt(kv.head_size));
  }
  if (op.sinks) weights.push_back(WeightRow(*op.sinks)[head]);
  const double top = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - top);
  const double total = std::reduce(weights.begin(), weights.end());
  std::vector<double> sums(kv.head_size);
  for (int key = begin; key < end; ++key) {
    const std::span<const float> value = stored(key, kv.kv_heads + kv_head);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += weights[key - begin] * value[i];
  }
  std::ranges::transform(sums, HeadOf(RowOf(op.out, row), head, kv.head_size).begin(),
                         [&](double sum) { return static_cast<float>(sum / total); });
}

void ReferenceStep::Apply(const op::Attention& op) {
  for (size_t row = 0; row < rows_.size(); ++row) {
    for (int head = 0; head < program_.kv[op.group].heads; ++head) AttendOne(op, row, head);
  }
}

std::span<float> ReferenceStep::StateOf(size_t row, int layer, bool is_conv, size_t size) {
  const Slice& slice = *rows_[row].slice;
  std::vector<float>& state = kv_[{slice.state_to.at(0), CacheGroup::kState, layer, is_conv}];
  if (rows_[row].position() == 0) {
    state.assign(size, 0);
  } else if (rows_[row].index == 0) {
    state = kv_[{slice.state_from.at(0), CacheGroup::kState, layer, is_conv}];
    state.resize(size, NAN);
  }
  return state;
}

void ReferenceStep::Apply(const op::Conv& op) {
  const size_t channels = program_.kv.state.conv_channels();
  const size_t taps = program_.kv.state.conv_taps;
  const std::vector<float> weights = WeightRow(op.taps);
  const std::vector<float> bias = op.bias ? WeightRow(*op.bias) : std::vector<float>(channels);
  for (size_t row = 0; row < rows_.size(); ++row) {
    const std::span<float> earlier = StateOf(row, op.state_layer, true, (taps - 1) * channels);
    std::vector<float> inputs(earlier.begin(), earlier.end());
    std::ranges::copy(RowOf(op.in, row).subspan(op.first_column, channels),
                      std::back_inserter(inputs));
    const std::span<float> out = RowOf(op.out, row);
    for (size_t channel = 0; channel < channels; ++channel) {
      double sum = bias[channel];
      for (size_t tap = 0; tap < taps; ++tap) {
        sum += double{weights[channel * taps + tap]} * inputs[tap * channels + channel];
      }
      out[channel] = reference::Silu(static_cast<float>(sum));
    }
    std::ranges::copy(std::span(inputs).subspan(channels), earlier.begin());
  }
}

void ReferenceStep::Apply(const op::DeltaRule& op) {
  const StateGroup& sizes = program_.kv.state;
  const size_t head_floats = sizes.piece_bytes() / sizeof(float);
  const std::vector<float> log_rates = WeightRow(op.log_rates);
  const std::vector<float> step_bias = WeightRow(op.step_bias);
  for (size_t row = 0; row < rows_.size(); ++row) {
    const std::span<float> states = StateOf(row, op.state_layer, false, sizes.heads * head_floats);
    const std::span<float> qk = RowOf(op.qkv, row);
    const std::span<float> v = qk.last(sizes.value_width());
    const std::span<const float> gates = RowOf(op.gates, row);
    for (int head = 0; head < sizes.heads; ++head) {
      const int shared = head / (sizes.heads / sizes.key_heads);
      const std::vector<float> query =
          UnitVector(HeadOf(qk, shared, sizes.key_size), 1 / std::sqrt(sizes.key_size));
      const std::vector<float> key =
          UnitVector(HeadOf(qk, sizes.key_heads + shared, sizes.key_size), 1);
      const std::span<const float> value = HeadOf(v, head, sizes.value_size);
      const std::span<float> state = HeadOf(states, head, head_floats);
      const double decay = std::exp(-std::exp(log_rates[head]) *
                                    Softplus(gates[sizes.heads + head] + step_bias[head]));
      std::vector<float> change = Recall(state, key);
      for (size_t i = 0; i < change.size(); ++i) {
        change[i] = static_cast<float>(value[i] - decay * change[i]);
      }
      Update(state, decay, key, change, reference::Sigmoid(gates[head]));
      std::ranges::copy(Recall(state, query),
                        HeadOf(RowOf(op.out, row), head, sizes.value_size).begin());
    }
  }
}

void ReferenceStep::Apply(const op::StateSpace& op) {
  const StateGroup& sizes = program_.kv.state;
  const size_t head_floats = sizes.piece_bytes() / sizeof(float);
  const std::vector<float> log_rates = WeightRow(op.log_rates);
  const std::vector<float> step_bias = WeightRow(op.step_bias);
  const std::vector<float> skip = WeightRow(op.skip);
  for (size_t row = 0; row < rows_.size(); ++row) {
    const std::span<float> states = StateOf(row, op.state_layer, false, sizes.heads * head_floats);
    const std::span<float> v = RowOf(op.vkq, row);
    const std::span<float> kq = v.subspan(sizes.value_width());
    for (int head = 0; head < sizes.heads; ++head) {
      const int shared = head / (sizes.heads / sizes.key_heads);
      const double step = std::clamp<double>(
          Softplus(RowOf(op.steps, row)[op.first_step_column + head] + step_bias[head]),
          op.least_step, op.greatest_step);
      const std::span<const float> value = HeadOf(v, head, sizes.value_size);
      const std::span<float> state = HeadOf(states, head, head_floats);
      Update(state, std::exp(-std::exp(log_rates[head]) * step), HeadOf(kq, shared, sizes.key_size),
             value, step);
      std::ranges::transform(Recall(state, HeadOf(kq, sizes.key_heads + shared, sizes.key_size)),
                             value, HeadOf(RowOf(op.out, row), head, sizes.value_size).begin(),
                             [&](float recalled, float x) { return recalled + x * skip[head]; });
    }
  }
}

}  // namespace rekindle
