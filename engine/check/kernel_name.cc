#include "engine/check/kernel_name.h"

#include <fmt/format.h>

#include <array>
#include <string_view>
#include <variant>

namespace rekindle {
namespace {

struct KernelNamer {
  std::string WithFormat(WeightId weight, std::string_view name) const {
    const WeightFormat format = program.weights[weight].encoding.format;
    if (format == WeightFormat::kFloat) return std::string(name);
    return fmt::format("{} {}", FormatName(format), name);
  }
  std::string WithPhase(std::string_view name) const {
    return fmt::format("{} {}", decodes ? "decode" : "prefill", name);
  }

  std::string operator()(const op::Embed& op) const { return WithFormat(op.table, "embedding"); }
  std::string operator()(const op::Norm& op) const {
    return op.addend ? "residual + RMSNorm" : "RMSNorm";
  }
  std::string operator()(const op::Sum& /*op*/) const { return "sum"; }
  std::string operator()(const op::Linear& op) const {
    const ValueKind kind = program.values[op.out].kind;
    if (kind == ValueKind::kScores) return WithFormat(op.matrix, "router product");
    return WithFormat(op.matrix, kind == ValueKind::kLogits ? "logits product" : "matrix product");
  }
  std::string operator()(const op::GatedLinear& op) const {
    constexpr std::array kNames = {"SwiGLU", "GeGLU", "clamped SwiGLU", "squared ReLU"};
    return WithFormat(op.gate_up, kNames[static_cast<size_t>(op.activation.kind)]);
  }
  std::string operator()(const op::Route& /*op*/) const { return "routing"; }
  std::string operator()(const op::Experts& op) const { return WithFormat(op.gate_up, "experts"); }
  std::string operator()(const op::Rope& /*op*/) const { return "RoPE + KV write"; }
  std::string operator()(const op::Attention& op) const {
    return WithPhase(op.group == CacheGroup::kWindow ? "window attention" : "attention");
  }
  std::string operator()(const op::SigmoidGate& /*op*/) const { return "output gate"; }
  std::string operator()(const op::Conv& /*op*/) const { return WithPhase("convolution"); }
  std::string operator()(const op::DeltaRule& /*op*/) const { return WithPhase("delta rule"); }
  std::string operator()(const op::StateSpace& /*op*/) const { return WithPhase("state space"); }
  std::string operator()(const op::GatedNorm& /*op*/) const { return "gated RMSNorm"; }
  std::string operator()(const op::KeepRows& /*op*/) const { return "row gathering"; }

  const Program& program;
  bool decodes = false;
};

}  // namespace

std::string KernelName(const Program& program, const Op& op, bool decodes) {
  return std::visit(KernelNamer{program, decodes}, op);
}

}  // namespace rekindle
