#include "engine/program/builder.h"

#include <algorithm>
#include <set>

#include "core/base/status.h"

namespace rekindle {
namespace {

// Makes everything after the last attention work on the sampled rows alone, since it feeds no KV.
void KeepSampledRows(Program& program) {
  std::vector<Op>& ops = program.ops;
  const auto last = std::find_if(ops.rbegin(), ops.rend(), [](const Op& op) {
    return std::holds_alternative<op::Attention>(op);
  });
  REKINDLE_CHECK(last != ops.rend());
  auto& attention = std::get<op::Attention>(*last);
  attention.only_sampled_rows_matter = true;

  // Values are numbered in the order in which they are first written.
  const ValueId first_new = attention.out + 1;
  for (ValueId value = first_new; value < std::ssize(program.values); ++value) {
    program.values[value].sampled_rows_only = true;
  }
  std::set<ValueId> carried;
  for (auto op = last.base(); op != ops.end(); ++op) {
    for (const ValueId value : ValuesRead(*op)) {
      if (value < first_new) carried.insert(value);
    }
  }
  std::vector<Op> keeps;
  for (const ValueId value : carried) {
    const auto kept = static_cast<ValueId>(program.values.size());
    program.values.push_back({program.values[value].kind, program.values[value].width, true});
    for (auto op = last.base(); op != ops.end(); ++op) ReplaceValue(*op, value, kept);
    keeps.emplace_back(op::KeepRows{.in = value, .out = kept});
  }
  ops.insert(last.base(), keeps.begin(), keeps.end());
}

}  // namespace

void Residual::operator+=(ValueId addend) {
  REKINDLE_CHECK(!addend_);
  addend_ = addend;
}

Scope Scope::operator/(std::string_view child) const {
  Scope scope = *this;
  scope.prefix_ = FullName(child) + '.';
  return scope;
}

ValueId Scope::AddValue(ValueKind kind, int width) const {
  program_->values.push_back({.kind = kind, .width = width});
  return static_cast<ValueId>(program_->values.size() - 1);
}

WeightId Scope::AddVector(std::vector<WeightPart> parts) const {
  Weight weight = {.role = WeightRole::kVector, .rows = 1, .parts = std::move(parts)};
  for (WeightPart& part : weight.parts) {
    part.name = FullName(part.name);
    weight.columns += part.size;
  }
  program_->weights.push_back(std::move(weight));
  return static_cast<WeightId>(program_->weights.size() - 1);
}

WeightId Scope::AddMatrix(WeightRole role, const std::vector<LinearModule>& modules, int inputs,
                          int experts, std::string fused_name) const {
  Weight weight = {
      .role = role, .experts = experts, .columns = inputs, .fused_name = std::move(fused_name)};
  for (const LinearModule& module : modules) {
    weight.parts.push_back({FullName(module.name) + ".weight", module.outputs});
    weight.rows += module.outputs;
  }
  program_->weights.push_back(std::move(weight));
  return static_cast<WeightId>(program_->weights.size() - 1);
}

Residual Scope::Embed(std::string_view name, int width, float scale, float addend_scale) const {
  const WeightId table =
      AddMatrix(WeightRole::kEmbedding, {{std::string(name), program_->vocab}}, width);
  const ValueId out = AddValue(ValueKind::kResidual, width);
  program_->ops.emplace_back(op::Embed{.table = table, .scale = scale, .out = out});
  return {out, addend_scale};
}

ValueId Scope::Norm(std::string_view name, Residual& residual, float epsilon) const {
  const int width = Width(residual.sum_);
  const op::Norm norm = {.residual = residual.sum_,
                         .addend = std::exchange(residual.addend_, std::nullopt),
                         .addend_scale = residual.addend_scale_,
                         .scale = AddVector({{std::string(name) + ".weight", width}}),
                         .epsilon = epsilon,
                         .out = AddValue(ValueKind::kOperand, width)};
  program_->ops.emplace_back(norm);
  return norm.out;
}

ValueId Scope::Linear(const std::vector<LinearModule>& modules, ValueId in, bool has_bias) const {
  op::Linear linear = {.in = in, .matrix = AddMatrix(WeightRole::kMatrix, modules, Width(in))};
  if (has_bias) {
    std::vector<WeightPart> parts;
    for (const auto& [name, outputs] : modules) parts.push_back({name + ".bias", outputs});
    linear.bias = AddVector(std::move(parts));
  }
  linear.out = AddValue(ValueKind::kResult, program_->weights[linear.matrix].rows);
  program_->ops.emplace_back(linear);
  return linear.out;
}

ValueId Scope::GatedLinear(const std::vector<LinearModule>& gate_up, ValueId in) const {
  const WeightId matrix = AddMatrix(WeightRole::kGateUp, gate_up, Width(in));
  const ValueId out = AddValue(ValueKind::kOperand, program_->weights[matrix].rows / 2);
  program_->ops.emplace_back(op::GatedLinear{.in = in, .gate_up = matrix, .out = out});
  return out;
}

ValueId Scope::Attention(ValueId qkv, const AttentionOptions& options) const {
  KvLayout& kv = program_->kv;
  REKINDLE_CHECK(Width(qkv) == kv.qkv_width());
  op::Rope rope = {.qkv = qkv, .kv_layer = kv.layers++, .frequencies = options.rope_frequencies};
  if (options.head_norm_epsilon) {
    rope.query_scale = AddVector({{"q_norm.weight", kv.head_size}});
    rope.key_scale = AddVector({{"k_norm.weight", kv.head_size}});
    rope.epsilon = *options.head_norm_epsilon;
  }
  const ValueId out = AddValue(ValueKind::kOperand, kv.query_width());
  program_->ops.emplace_back(rope);
  program_->ops.emplace_back(
      op::Attention{.qkv = qkv, .kv_layer = rope.kv_layer, .scale = options.scale, .out = out});
  return out;
}

ValueId Scope::Experts(const ExpertModules& modules, ValueId in,
                       std::optional<ValueId> shared) const {
  const int width = Width(in);
  const op::Linear router = {
      .in = in,
      .matrix = AddMatrix(WeightRole::kRouter, {{modules.router, modules.count}}, width, 0,
                          modules.router_in_memory + ".weight"),
      .out = AddValue(ValueKind::kScores, modules.count)};
  const op::Route route = {.scores = router.out,
                           .top_k = modules.chosen,
                           .renormalizes = modules.renormalizes,
                           .out = AddValue(ValueKind::kRouting, 2 * modules.chosen)};
  const WeightId gate_up = AddMatrix(WeightRole::kGateUp, modules.gate_up, width, modules.count,
                                     modules.experts_in_memory + ".gate_up_proj");
  const int inner = program_->weights[gate_up].rows / 2;
  const op::Experts experts = {
      .in = in,
      .routing = route.out,
      .gate_up = gate_up,
      .down = AddMatrix(WeightRole::kMatrix, {{modules.down, width}}, inner, modules.count,
                        modules.experts_in_memory + ".down_proj"),
      .shared = shared,
      .out = AddValue(ValueKind::kResult, width)};
  program_->ops.insert(program_->ops.end(), {router, route, experts});
  return experts.out;
}

void Scope::Logits(std::string_view name, ValueId in, bool tied, float scale) const {
  const int vocab = program_->vocab;
  const WeightId matrix =
      tied ? std::get<op::Embed>(program_->ops.front()).table
           : AddMatrix(WeightRole::kLogits, {{std::string(name), vocab}}, Width(in));
  program_->ops.emplace_back(op::Linear{
      .in = in, .matrix = matrix, .scale = scale, .out = AddValue(ValueKind::kLogits, vocab)});
  KeepSampledRows(*program_);
}

}  // namespace rekindle
