#include "engine/check/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <variant>

#include "engine/check/blocking.h"
#include "engine/check/reference_math.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

using reference::Dot;
using reference::Normalize;
using reference::Sigmoid;
using reference::Silu;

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

// `projected` is [rows][gate, up][width], or [rows][width] for an activation without a gate.
std::vector<float> ActivateRows(const Activation& activation, std::span<const float> projected,
                                size_t columns) {
  const size_t width = activation.has_gate() ? columns / 2 : columns;
  std::vector<float> out;
  for (size_t first = 0; first < projected.size(); first += columns) {
    for (size_t i = first; i < first + width; ++i) {
      out.push_back(Activate(activation, projected[i], projected[i + columns - width]));
    }
  }
  return out;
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
  // The slices may share their pages, because Rope stores all rows before Attention reads any, and
  // the rows update a state in their order.
  const Step step =
      StepOfEachToken(tokens, 0, static_cast<int>(tokens.size()), model.program.kv.shape());
  return ReferenceLogits(model, {step}, rounding).front();
}

void ReadReferenceRow(const Model& model, WeightId weight, int64_t row, std::span<float> out) {
  const auto& plain = dynamic_cast<const PlainWeight&>(*model.weights[weight]);
  DecodeRow(model.program.weights[weight], plain.data, row, out);
}

std::vector<float> SoftmaxShares(std::span<const float> scores, std::span<const float> chosen,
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

float Activate(const Activation& activation, float gate, float up) {
  switch (activation.kind) {
    case Activation::Kind::kGelu: {
      const double inner = std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3));
      return static_cast<float>(0.5 * gate * (1 + std::tanh(inner)) * up);
    }
    case Activation::Kind::kClampedSilu:
      gate = std::min(gate, activation.limit);
      return gate * Sigmoid(activation.alpha * gate) *
             (std::clamp(up, -activation.limit, activation.limit) + 1);
    case Activation::Kind::kSquaredRelu:
      return std::max(up, 0.0F) * up;
    default:
      return Silu(gate) * up;
  }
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
    kv_.erase(kv_.lower_bound({.page = to}), kv_.lower_bound({.page = to + 1}));
    for (auto at = kv_.lower_bound({.page = from}); at != kv_.end() && at->first.page == from;
         ++at) {
      CachePlace place = at->first;
      place.page = to;
      kv_[place] = at->second;
    }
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

std::vector<float> ReferenceStep::Normed(ValueId value, std::optional<WeightId> norm, float epsilon,
                                         float scale_offset) {
  std::vector<float> normed = values(value);
  if (!norm) return normed;
  const std::vector<float> scales = WeightRow(*norm);
  for (size_t first = 0; first < normed.size(); first += scales.size()) {
    Normalize({&normed[first], scales.size()}, scales, epsilon, scale_offset);
  }
  return normed;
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

std::vector<float> ReferenceStep::Project(std::span<const float> in, WeightId weight,
                                          std::optional<WeightId> bias, int expert) const {
  std::vector<float> out = Multiply(in, weight, expert);
  if (!bias) return out;
  const std::vector<float> added = WeightRow(*bias, expert);
  for (size_t i = 0; i < out.size(); ++i) out[i] += added[i % added.size()];
  return out;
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
    const std::vector<float> addend = Normed(*op.addend, op.addend_norm, op.epsilon);
    const float sum_scale = op.sum_scale ? WeightRow(*op.sum_scale).front() : 1;
    for (size_t i = 0; i < residual.size(); ++i) {
      residual[i] = (residual[i] + addend[i] * op.addend_scale) * sum_scale;
    }
  }
  values(op.out) = Normed(op.residual, op.scale, op.epsilon, op.scale_offset);
}

void ReferenceStep::Apply(const op::Sum& op) {
  std::vector<float>& out = values(op.out) = Normed(op.first, op.first_norm, op.epsilon);
  if (!op.second) return;
  std::ranges::transform(out, Normed(*op.second, op.second_norm, op.epsilon), out.begin(),
                         std::plus());
}

void ReferenceStep::Apply(const op::Linear& op) {
  std::vector<float>& out = values(op.out) = Multiply(values(op.in), op.matrix);
  const std::vector<float> bias = op.bias ? WeightRow(*op.bias) : std::vector<float>(1);
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = out[i] * op.scale + bias[i % bias.size()];
    if (op.soft_cap > 0) out[i] = op.soft_cap * std::tanh(out[i] / op.soft_cap);
  }
}

void ReferenceStep::Apply(const op::GatedLinear& op) {
  values(op.out) = ActivateRows(op.activation, Multiply(values(op.in), op.gate_up),
                                program_.weights[op.gate_up].rows);
}

std::vector<float> ReferenceStep::ExpertRanks(const op::Route& op,
                                              std::span<const float> scores) const {
  if (!op.sigmoid_bias) return {scores.begin(), scores.end()};
  std::vector<float> ranks = WeightRow(*op.sigmoid_bias);
  for (size_t expert = 0; expert < ranks.size(); ++expert) ranks[expert] += Sigmoid(scores[expert]);
  return ranks;
}

std::vector<float> ReferenceStep::ExpertShares(const op::Route& op, std::span<const float> scores,
                                               std::span<const float> chosen) const {
  std::vector<float> shares;
  if (op.sigmoid_bias) {
    for (const float expert : chosen)
      shares.push_back(Sigmoid(scores[static_cast<size_t>(expert)]));
    const double total = op.renormalizes ? std::reduce(shares.begin(), shares.end(), 1e-20) : 1;
    for (float& share : shares) share = static_cast<float>(share / total);
  } else {
    shares = SoftmaxShares(scores, chosen, op.renormalizes);
  }
  const std::vector<float> scales =
      op.expert_scales ? WeightRow(*op.expert_scales) : std::vector<float>(scores.size(), 1);
  for (size_t i = 0; i < shares.size(); ++i) {
    shares[i] *= op.share_scale * scales[static_cast<size_t>(chosen[i])];
  }
  return shares;
}

void ReferenceStep::Apply(const op::Route& op) {
  for (size_t row = 0; row < rows(op.out).size(); ++row) {
    const std::span<const float> scores = RowOf(op.scores, row);
    const std::vector<float> ranks = ExpertRanks(op, scores);
    const auto rank_of = [&](float expert) {
      const float rank = ranks[static_cast<size_t>(expert)];
      return std::isnan(rank) ? -INFINITY : rank;
    };
    std::vector<float> chosen(scores.size());
    std::iota(chosen.begin(), chosen.end(), 0.0F);
    std::ranges::stable_sort(chosen, std::greater(), rank_of);
    chosen.resize(op.top_k);
    std::ranges::sort(chosen);
    const auto shares = std::ranges::copy(chosen, RowOf(op.out, row).begin()).out;
    std::ranges::copy(ExpertShares(op, scores, chosen), shares);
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
  if (op.shared_gate) {
    const std::vector<float> gates = Multiply(values(op.in), *op.shared_gate);
    for (size_t i = 0; i < out.size(); ++i) out[i] *= Sigmoid(gates[i / width]);
  }
  for (int expert = 0; expert < program_.weights[op.down].experts; ++expert) {
    const ExpertRows taken = RowsOfExpert(op, expert);
    const std::vector<float> gated =
        ActivateRows(op.activation, Project(taken.inputs, op.gate_up, op.gate_up_bias, expert),
                     program_.weights[op.gate_up].rows);
    const std::vector<float> results = Project(gated, op.down, op.down_bias, expert);
    for (size_t i = 0; i < results.size(); ++i) {
      out[taken.rows[i / width] * width + i % width] += taken.shares[i / width] * results[i];
    }
  }
}

void ReferenceStep::Apply(const op::SigmoidGate& op) {
  std::vector<float>& out = values(op.value);
  std::ranges::transform(out, values(op.gate), out.begin(),
                         [](float value, float gate) { return value * Sigmoid(gate); });
}

void ReferenceStep::Apply(const op::GatedNorm& op) {
  values(op.out) = values(op.in);
  const std::vector<float> scales = WeightRow(op.scale);
  const size_t run = op.run_columns;
  for (size_t row = 0; row < rows(op.out).size(); ++row) {
    const std::span<float> out = RowOf(op.out, row);
    const std::span<const float> gates = RowOf(op.gate, row).subspan(op.first_gate_column);
    const auto gate = [&] {
      for (size_t i = 0; i < out.size(); ++i) out[i] *= Silu(gates[i]);
    };
    if (op.gates_first) gate();
    for (size_t first = 0; first < out.size(); first += run) {
      Normalize(out.subspan(first, run), {&scales[first % scales.size()], run}, op.epsilon);
    }
    if (!op.gates_first) gate();
  }
}

void ReferenceStep::Apply(const op::KeepRows& op) {
  auto kept = values(op.out).begin();
  for (size_t row = 0; row < rows_.size(); ++row) {
    if (IsSampled(rows_[row])) kept = std::ranges::copy(RowOf(op.in, row), kept).out;
  }
}

}  // namespace rekindle
