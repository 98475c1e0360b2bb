#include "engine/program/builder.h"

#include <algorithm>
#include <set>

#include "core/base/status.h"

namespace rekindle {
namespace {

// Makes everything after the last layer that caches anything work on the sampled rows alone.
void KeepSampledRows(Program& program) {
  std::vector<Op>& ops = program.ops;
  const auto last = std::find_if(ops.rbegin(), ops.rend(), [](const Op& op) {
    return std::holds_alternative<op::Attention>(op) || std::holds_alternative<op::GatedNorm>(op);
  });
  REKINDLE_CHECK(last != ops.rend());
  if (auto* attention = std::get_if<op::Attention>(&*last)) {
    attention->only_sampled_rows_matter = true;
  }

  // Values are numbered in the order in which they are first written.
  const ValueId first_new = ValuesWritten(*last).back() + 1;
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

WeightRole GateUpRole(const Activation& activation) {
  return activation.has_gate() ? WeightRole::kGateUp : WeightRole::kMatrix;
}

int GatedWidth(const Weight& gate_up) {
  return gate_up.role == WeightRole::kGateUp ? gate_up.rows / 2 : gate_up.rows;
}

}  // namespace

void Residual::Add(ValueId addend, std::optional<WeightId> norm,
                   std::optional<WeightId> sum_scale) {
  REKINDLE_CHECK(!addend_);
  addend_ = addend;
  addend_norm_ = norm;
  sum_scale_ = sum_scale;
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

ValueId Scope::Append(const Op& op) const {
  program_->ops.push_back(op);
  return ValuesWritten(op).back();
}

WeightId Scope::Vector(std::string_view name, int size) const {
  return AddVector({{std::string(name), size}});
}

WeightId Scope::PreciseVector(std::string_view name, int size) const {
  const WeightId vector = Vector(name, size);
  program_->weights[vector].precise = true;
  return vector;
}

WeightId Scope::AddBias(const std::vector<LinearModule>& modules) const {
  std::vector<WeightPart> parts;
  for (const auto& [name, outputs, run_size, first_run] : modules) {
    parts.push_back({name + ".bias", outputs, run_size, first_run});
  }
  return AddVector(std::move(parts));
}

WeightId Scope::AddVector(std::vector<WeightPart> parts, int experts) const {
  Weight weight = {
      .role = WeightRole::kVector, .experts = experts, .rows = 1, .parts = std::move(parts)};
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
    weight.parts.push_back(
        {FullName(module.name) + ".weight", module.outputs, module.run_size, module.first_run});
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

ValueId Scope::Norm(std::string_view name, Residual& residual, float epsilon,
                    float scale_offset) const {
  const WeightId scale = Vector(std::string(name) + ".weight", Width(residual.sum_));
  return Norm(scale, residual, epsilon, scale_offset);
}

ValueId Scope::Norm(WeightId scale, Residual& residual, float epsilon, float scale_offset) const {
  return Append(op::Norm{.residual = residual.sum_,
                         .addend = std::exchange(residual.addend_, std::nullopt),
                         .addend_scale = residual.addend_scale_,
                         .addend_norm = std::exchange(residual.addend_norm_, std::nullopt),
                         .sum_scale = std::exchange(residual.sum_scale_, std::nullopt),
                         .scale = scale,
                         .scale_offset = scale_offset,
                         .epsilon = epsilon,
                         .out = AddValue(ValueKind::kOperand, Width(residual.sum_))});
}

ValueId Scope::Linear(const std::vector<LinearModule>& modules, ValueId in, bool has_bias) const {
  op::Linear linear = {.in = in, .matrix = AddMatrix(WeightRole::kMatrix, modules, Width(in))};
  if (has_bias) linear.bias = AddBias(modules);
  linear.out = AddValue(ValueKind::kResult, program_->weights[linear.matrix].rows);
  return Append(linear);
}

ValueId Scope::Scores(const std::vector<LinearModule>& modules, ValueId in, bool has_bias,
                      float scale) const {
  op::Linear linear = {
      .in = in, .matrix = AddMatrix(WeightRole::kRouter, modules, Width(in)), .scale = scale};
  if (has_bias) linear.bias = AddBias(modules);
  linear.out = AddValue(ValueKind::kScores, program_->weights[linear.matrix].rows);
  return Append(linear);
}

ValueId Scope::GatedLinear(const std::vector<LinearModule>& gate_up, ValueId in,
                           Activation activation) const {
  const WeightId matrix = AddMatrix(GateUpRole(activation), gate_up, Width(in));
  const int width = GatedWidth(program_->weights[matrix]);
  return Append(op::GatedLinear{.in = in,
                                .gate_up = matrix,
                                .activation = activation,
                                .out = AddValue(ValueKind::kOperand, width)});
}

ValueId Scope::Attention(ValueId qkv, const AttentionOptions& options) const {
  KvGroup& kv = program_->kv[options.group];
  const int left_out = options.values_from_keys ? kv.kv_heads * kv.head_size : 0;
  REKINDLE_CHECK(Width(qkv) == kv.qkv_width() - left_out);
  op::Rope rope = {.qkv = qkv,
                   .group = options.group,
                   .kv_layer = kv.layers++,
                   .frequencies = options.rope_frequencies,
                   .scale_offset = options.scale_offset,
                   .values_from_keys = options.values_from_keys,
                   .normalizes_values = options.normalizes_values};
  if (options.head_norm_epsilon) {
    rope.query_scale = Vector("q_norm.weight", kv.head_size);
    rope.key_scale = Vector("k_norm.weight", kv.head_size);
    rope.epsilon = *options.head_norm_epsilon;
  }
  Append(rope);
  return Append(op::Attention{.qkv = qkv,
                              .group = options.group,
                              .kv_layer = rope.kv_layer,
                              .scale = options.scale,
                              .sinks = options.sinks,
                              .out = AddValue(ValueKind::kOperand, kv.query_width())});
}

ValueId Scope::Experts(const ExpertModules& modules, ValueId in,
                       std::optional<ValueId> shared) const {
  const ValueId scores = Scores({{modules.router, modules.count}}, in);
  program_->weights.back().fused_name = modules.router_in_memory + ".weight";
  const ValueId routing =
      Route({.scores = scores, .top_k = modules.chosen, .renormalizes = modules.renormalizes});
  return Experts(modules, op::Experts{.in = in, .routing = routing, .shared = shared});
}

ValueId Scope::Route(op::Route route) const {
  route.out = AddValue(ValueKind::kRouting, 2 * route.top_k);
  return Append(route);
}

ValueId Scope::Experts(const ExpertModules& modules, op::Experts experts) const {
  const int width = Width(experts.in);
  const char* const fused = modules.activation.has_gate() ? ".gate_up_proj" : ".up_proj";
  experts.activation = modules.activation;
  experts.gate_up = AddMatrix(GateUpRole(modules.activation), modules.gate_up, width, modules.count,
                              modules.experts_in_memory + fused);
  experts.down = AddMatrix(WeightRole::kMatrix, {{modules.down, width}},
                           GatedWidth(program_->weights[experts.gate_up]), modules.count,
                           modules.experts_in_memory + ".down_proj");
  experts.out = AddValue(ValueKind::kResult, width);
  return Append(experts);
}

void Scope::Logits(std::string_view name, ValueId in, bool tied, float scale,
                   float soft_cap) const {
  const int vocab = program_->vocab;
  const WeightId matrix =
      tied ? std::get<op::Embed>(program_->ops.front()).table
           : AddMatrix(WeightRole::kLogits, {{std::string(name), vocab}}, Width(in));
  Append(op::Linear{.in = in,
                    .matrix = matrix,
                    .scale = scale,
                    .soft_cap = soft_cap,
                    .out = AddValue(ValueKind::kLogits, vocab)});
  KeepSampledRows(*program_);
}

}  // namespace rekindle
