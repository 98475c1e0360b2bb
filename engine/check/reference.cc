#include "engine/check/reference.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <variant>

#include "engine/check/blocking.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

struct PlainWeight final : DeviceWeight {
  explicit PlainWeight(WeightData content) : data(std::move(content)) {}

  WeightData data;
};

class ReferenceDevice final : public Device {
 public:
  std::string kv_format(KvType /*type*/) const override { return "reference"; }

  StatusOr<std::unique_ptr<DeviceWeight>> Upload(const Weight& /*weight*/,
                                                 const WeightData& data) override {
    return std::make_unique<PlainWeight>(data);
  }
  StatusOr<std::unique_ptr<HostMemory>> AllocateHost(int64_t /*size_bytes*/) override {
    return Unimplemented("the reference holds only weights");
  }
  StatusOr<std::unique_ptr<Backend>> NewBackend(const Model& /*model*/,
                                                const BackendLimits& /*limits*/) override {
    return Unimplemented("the reference holds only weights");
  }
};

// Several sums run side by side, because this loop takes most of a self-check's time.
double Dot(std::span<const float> a, const float* b) {
  std::array<double, 8> sums = {};
  size_t i = 0;
  for (; i + sums.size() <= a.size(); i += sums.size()) {
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += double{a[i + j]} * b[i + j];
  }
  for (; i < a.size(); ++i) sums[0] += double{a[i]} * b[i];
  return std::reduce(sums.begin(), sums.end());
}

void Normalize(std::span<float> x, std::span<const float> scales, float epsilon) {
  const double rms = std::sqrt(Dot(x, x.data()) / static_cast<double>(x.size()) + epsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(x[i] / rms * scales[i]);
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

bool IsSampled(const ReferenceStep::Row& row) {
  return row.slice->sample && row.index + 1 == std::ssize(row.slice->tokens);
}

}  // namespace

std::unique_ptr<Device> NewReferenceDevice() { return std::make_unique<ReferenceDevice>(); }

std::vector<std::vector<float>> ReferenceLogits(const Model& model, const std::vector<Step>& steps,
                                                KvRounding rounding) {
  const std::vector<ValueInfo>& infos = model.program.values;
  const auto logits = std::ranges::find(infos, ValueKind::kLogits, &ValueInfo::kind);
  REKINDLE_CHECK(logits != infos.end());
  ReferenceKv kv;
  std::vector<std::vector<float>> results;
  for (const Step& step : steps) {
    ReferenceStep reference(model, step, kv, rounding);
    for (const Op& op : model.program.ops) reference.Run(op);
    results.push_back(reference.values(static_cast<ValueId>(logits - infos.begin())));
  }
  return results;
}

std::vector<float> ReferenceLogitsOfSequence(const Model& model, std::span<const Token> tokens,
                                             KvRounding rounding) {
  // The slices may share their blocks, because Rope stores all rows before Attention reads any.
  const Step step = StepOfEachToken(tokens, 0, static_cast<int>(tokens.size()));
  return ReferenceLogits(model, {step}, rounding).front();
}

void ReadReferenceRow(const Model& model, WeightId weight, int64_t row, std::span<float> out) {
  const auto& plain = dynamic_cast<const PlainWeight&>(*model.weights[weight]);
  DecodeRow(model.program.weights[weight], plain.data, row, out);
}

std::vector<float> ExpertShares(std::span<const float> scores, std::span<const float> chosen,
                                bool renormalizes) {
  std::vector<float> shares;
  for (const float expert : chosen) shares.push_back(scores[static_cast<size_t>(expert)]);
  const std::span<const float> summed = renormalizes ? shares : scores;
  const double top = std::ranges::max(summed);
  double total = 0;
  for (const float score : summed) total += std::exp(score - top);
  for (float& share : shares) share = static_cast<float>(std::exp(share - top) / total);
  return shares;
}

ReferenceStep::ReferenceStep(const Model& model, const Step& step, ReferenceKv& kv,
                             KvRounding rounding)
    : model_(model),
      program_(model.program),
      kv_(kv),
      rounding_(rounding),
      values_(program_.values.size()) {
  for (const Slice& slice : step.slices) {
    REKINDLE_CHECK(!slice.carried_from);
    for (int i = 0; i < std::ssize(slice.tokens); ++i) rows_.push_back({&slice, i});
  }
  std::ranges::copy_if(rows_, std::back_inserter(sampled_rows_), IsSampled);
  for (const auto& [from, to] : step.copies) {
    for (int layer = 0; layer < program_.kv.full.layers; ++layer)
      kv_[{to, layer}] = kv_[{from, layer}];
  }
}

void ReferenceStep::Run(const Op& op) {
  std::visit([this](const auto& known) { Apply(known); }, op);
}

const std::vector<ReferenceStep::Row>& ReferenceStep::rows(ValueId value) const {
  return program_.values[value].sampled_rows_only ? sampled_rows_ : rows_;
}

std::vector<float>& ReferenceStep::values(ValueId value) {
  values_[value].resize(rows(value).size() * program_.values[value].width);
  return values_[value];
}

std::vector<float> ReferenceStep::WeightRow(WeightId weight, int64_t row) const {
  std::vector<float> elements(program_.weights[weight].columns);
  ReadReferenceRow(model_, weight, row, elements);
  return elements;
}

std::span<float> ReferenceStep::RowOf(ValueId value, size_t row) {
  const size_t width = program_.values[value].width;
  return std::span(values(value)).subspan(row * width, width);
}

std::span<float> ReferenceStep::Head(ValueId value, size_t row, int head) {
  const size_t size = program_.kv.full.head_size;
  return RowOf(value, row).subspan(head * size, size);
}

std::span<float> ReferenceStep::Stored(int layer, const Slice& slice, int position, int kv_head) {
  const size_t size = program_.kv.full.head_size;
  std::vector<float>& page = kv_[{slice.blocks[position / kBlockTokens], layer}];
  page.resize(size * 2 * program_.kv.full.kv_heads * kBlockTokens, NAN);
  return std::span(page).subspan((kv_head * kBlockTokens + position % kBlockTokens) * size, size);
}

std::vector<float> ReferenceStep::Multiply(std::span<const float> in, WeightId weight,
                                           int expert) const {
  const int64_t outputs = program_.weights[weight].rows;
  const size_t tokens = in.size() / program_.weights[weight].columns;
  std::vector<float> out(tokens * outputs);
  for (int64_t output = 0; output < outputs && tokens > 0; ++output) {
    const std::vector<float> row = WeightRow(weight, expert * outputs + output);
    for (size_t token = 0; token < tokens; ++token) {
      out[token * outputs + output] = static_cast<float>(Dot(row, &in[token * row.size()]));
    }
  }
  return out;
}

std::vector<float> ReferenceStep::Gate(std::span<const float> in, WeightId gate_up,
                                       int expert) const {
  const std::vector<float> both = Multiply(in, gate_up, expert);
  const size_t width = program_.weights[gate_up].rows / 2;
  std::vector<float> gated;
  for (size_t first = 0; first < both.size(); first += 2 * width) {
    for (size_t i = first; i < first + width; ++i) {
      gated.push_back(both[i] / (1 + std::exp(-both[i])) * both[i + width]);
    }
  }
  return gated;
}

void ReferenceStep::Apply(const op::Embed& op) {
  for (size_t row = 0; row < rows_.size(); ++row) {
    const std::span<float> out = RowOf(op.out, row);
    ReadReferenceRow(model_, op.table, rows_[row].slice->tokens[rows_[row].index], out);
    for (float& element : out) element *= op.scale;
  }
}

void ReferenceStep::Apply(const op::Norm& op) {
  std::vector<float>& residual = values(op.residual);
  if (op.addend) {
    const std::vector<float>& addend = values(*op.addend);
    for (size_t i = 0; i < residual.size(); ++i) residual[i] += addend[i] * op.addend_scale;
  }
  values(op.out) = residual;
  const std::vector<float> scales = WeightRow(op.scale);
  for (size_t row = 0; row < rows(op.out).size(); ++row) {
    Normalize(RowOf(op.out, row), scales, op.epsilon);
  }
}

void ReferenceStep::Apply(const op::Linear& op) {
  std::vector<float>& out = values(op.out) = Multiply(values(op.in), op.matrix);
  for (float& element : out) element *= op.scale;
  if (!op.bias) return;
  const std::vector<float> bias = WeightRow(*op.bias);
  for (size_t i = 0; i < out.size(); ++i) out[i] += bias[i % bias.size()];
}

void ReferenceStep::Apply(const op::GatedLinear& op) {
  values(op.out) = Gate(values(op.in), op.gate_up, 0);
}

void ReferenceStep::Apply(const op::Route& op) {
  for (size_t row = 0; row < rows(op.out).size(); ++row) {
    const std::span<const float> scores = RowOf(op.scores, row);
    const auto score_of = [&](float expert) {
      const float score = scores[static_cast<size_t>(expert)];
      return std::isnan(score) ? -INFINITY : score;
    };
    std::vector<float> chosen(scores.size());
    std::iota(chosen.begin(), chosen.end(), 0.0F);
    std::ranges::stable_sort(chosen, std::greater(), score_of);
    chosen.resize(op.top_k);
    std::ranges::sort(chosen);
    const auto shares = std::ranges::copy(chosen, RowOf(op.out, row).begin()).out;
    std::ranges::copy(ExpertShares(scores, chosen, op.renormalizes), shares);
  }
}

ReferenceStep::ExpertRows ReferenceStep::RowsOfExpert(const op::Experts& op, int expert) {
  const size_t top_k = program_.values[op.routing].width / 2;
  ExpertRows taken;
  for (size_t row = 0; row < rows(op.out).size(); ++row) {
    const std::span<const float> routing = RowOf(op.routing, row);
    for (size_t choice = 0; choice < top_k; ++choice) {
      if (routing[choice] != static_cast<float>(expert)) continue;
      taken.rows.push_back(row);
      taken.shares.push_back(routing[top_k + choice]);
      std::ranges::copy(RowOf(op.in, row), std::back_inserter(taken.inputs));
    }
  }
  return taken;
}

void ReferenceStep::Apply(const op::Experts& op) {
  std::vector<float>& out = values(op.out);
  std::ranges::fill(out, 0);
  if (op.shared) out = values(*op.shared);
  const size_t width = program_.values[op.out].width;
  for (int expert = 0; expert < program_.weights[op.down].experts; ++expert) {
    const ExpertRows taken = RowsOfExpert(op, expert);
    const std::vector<float> results =
        Multiply(Gate(taken.inputs, op.gate_up, expert), op.down, expert);
    for (size_t i = 0; i < results.size(); ++i) {
      out[taken.rows[i / width] * width + i % width] += taken.shares[i / width] * results[i];
    }
  }
}

void ReferenceStep::Apply(const op::Rope& op) {
  const KvLayout& kv = program_.kv;
  for (size_t row = 0; row < rows_.size(); ++row) {
    const int position = rows_[row].position();
    for (int head = 0; head < kv.heads + 2 * kv.kv_heads; ++head) {
      const std::span<float> x = Head(op.qkv, row, head);
      const int kv_head = head - kv.heads;
      if (kv_head < kv.kv_heads) {
        if (const auto scale = kv_head < 0 ? op.query_scale : op.key_scale) {
          Normalize(x, WeightRow(*scale), op.epsilon);
        }
        Rotate(x, position, program_.rope_frequencies[op.frequencies]);
        if (kv.type == KvType::k8Bit) Mix(x);
      }
      if (kv_head < 0) continue;
      const std::span<float> stored = Stored(op.kv_layer, *rows_[row].slice, position, kv_head);
      std::ranges::copy(x, stored.begin());
      if (rounding_ != nullptr) rounding_(stored);
    }
  }
}

void ReferenceStep::AttendOne(const op::Attention& op, size_t row, int head) {
  const KvLayout& kv = program_.kv;
  const Slice& slice = *rows_[row].slice;
  const int kv_head = head / (kv.heads / kv.kv_heads);
  const std::span<const float> query = Head(op.qkv, row, head);
  std::vector<double> weights(rows_[row].position() + 1);
  for (int key = 0; key < std::ssize(weights); ++key) {
    weights[key] = Dot(query, Stored(op.kv_layer, slice, key, kv_head).data()) * op.scale /
                   std::sqrt(kv.head_size);
  }
  const double top = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - top);
  const double total = std::reduce(weights.begin(), weights.end());
  std::vector<double> sums(kv.head_size);
  for (int key = 0; key < std::ssize(weights); ++key) {
    const std::span<const float> value = Stored(op.kv_layer, slice, key, kv.kv_heads + kv_head);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += weights[key] * value[i];
  }
  std::ranges::transform(sums, Head(op.out, row, head).begin(),
                         [&](double sum) { return static_cast<float>(sum / total); });
}

void ReferenceStep::Apply(const op::Attention& op) {
  for (size_t row = 0; row < rows_.size(); ++row) {
    for (int head = 0; head < program_.kv.full.heads; ++head) AttendOne(op, row, head);
  }
}

void ReferenceStep::Apply(const op::KeepRows& op) {
  auto kept = values(op.out).begin();
  for (size_t row = 0; row < rows_.size(); ++row) {
    if (IsSampled(rows_[row])) kept = std::ranges::copy(RowOf(op.in, row), kept).out;
  }
}

}  // namespace rekindle
