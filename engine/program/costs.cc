#include "engine/program/costs.h"

namespace rekindle {

ProgramCosts CostsOf(const Program& program) {
  ProgramCosts costs;
  for (const Weight& weight : program.weights) {
    costs.parameters += weight.elements();
    costs.weight_bytes += WeightBytes(weight);
    costs.weight_bytes_by_format[weight.encoding.format] += WeightBytes(weight);
  }
  costs.active_parameters = costs.parameters;
  for (const Op& op : program.ops) {
    // Embed reads only one row of its table.
    if (std::holds_alternative<op::Embed>(op)) continue;
    const auto* experts = std::get_if<op::Experts>(&op);
    const int used = experts == nullptr ? 1 : program.values[experts->routing].width / 2;
    for (const WeightId id : WeightsRead(op)) {
      const Weight& weight = program.weights[id];
      const int64_t elements = weight.elements() / weight.matrices() * used;
      costs.active_parameters -= weight.elements() - elements;
      costs.decode_weight_bytes += WeightBytes(weight) / weight.matrices() * used;
      if (weight.role != WeightRole::kVector) costs.flops_per_token += 2 * elements;
    }
  }
  return costs;
}

}  // namespace rekindle
