#include "engine/check/product_program.h"

#include <algorithm>

#include "engine/program/builder.h"

namespace rekindle {
namespace {

// Scope::Logits() would look for an attention to put KeepRows after.
void AddLogits(Program& program, ValueId in) {
  const auto kept = static_cast<ValueId>(program.values.size());
  program.values.push_back({ValueKind::kOperand, program.values[in].width, true});
  program.ops.emplace_back(op::KeepRows{.in = in, .out = kept});
  const ValueId logits = Scope(program).Linear({{"lm_head", program.vocab}}, kept);
  program.values[logits] = {ValueKind::kLogits, program.vocab, true};
  program.weights.back().role = WeightRole::kLogits;
  std::get<op::Linear>(program.ops.back()).scale = 0.75F;
}

}  // namespace

Program ProductProgram(const ProductShape& shape, int vocab) {
  Program program;
  program.vocab = shape.kind == ProductKind::kLogits ? shape.outputs : vocab;
  // Nothing is cached, but a backend needs blocks of some size.
  program.kv.full = {.layers = 1, .heads = 1, .kv_heads = 1, .head_size = 64};
  const Scope scope(program);
  Residual residual = scope.Embed("embed_tokens", shape.inputs, 1, 1);
  const ValueId in = scope.Norm("norm", residual, 1e-5F);
  const std::vector<LinearModule> gate_up = {{"gate", shape.outputs}, {"up", shape.outputs}};
  switch (shape.kind) {
    case ProductKind::kLinear:
      scope.Linear({{"linear", shape.outputs}}, in, shape.has_bias);
      break;
    case ProductKind::kGated:
      scope.GatedLinear(gate_up, in);
      break;
    case ProductKind::kLogits:
      AddLogits(program, in);
      break;
    case ProductKind::kExperts:
      scope.Experts({shape.experts, shape.chosen_experts, shape.renormalizes, "router", gate_up,
                     "down", "experts", "router"},
                    in);
      break;
  }
  if (shape.kind != ProductKind::kLogits) {
    program.values.push_back({ValueKind::kLogits, program.vocab, true});
  }
  for (Weight& weight : program.weights) {
    using enum WeightRole;
    if (weight.role != kMatrix && weight.role != kGateUp && weight.role != kLogits) continue;
    weight.encoding = shape.encoding;
    weight.encoding.group_columns = std::min(shape.encoding.group_columns, weight.columns);
  }
  return program;
}

}  // namespace rekindle
