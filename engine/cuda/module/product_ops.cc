#include "engine/cuda/module/product_ops.h"

#include <utility>

#include "engine/cuda/kernels/expert_launch.h"
#include "engine/cuda/kernels/products/activation_launch.h"
#include "engine/cuda/module/swiglu_plan.h"

namespace rekindle::cuda {
namespace {

const GpuWeights& GateUpOf(const PassContext& pass, WeightId id, const Activation& activation,
                           int outputs, int inputs) {
  return pass.Matrix(id, (activation.has_gate() ? 2 : 1) * outputs, inputs);
}

}  // namespace

Gemm GemmOf(const PassContext& pass, const op::Linear& op) {
  return {.in = pass.At<Bf16>(op.in),
          .tokens = pass.Rows(op.out),
          .room = pass.Room(op.out),
          .matrix = &pass.Matrix(op.matrix, pass.Width(op.out), pass.Width(op.in)),
          .bias = pass.Vector(op.bias, pass.Width(op.out)),
          .scale = op.scale,
          .out = pass.At<void>(op.out),
          .out_is_float = IsFloat(pass.program.values[op.out].kind)};
}

Status QueueOp(const PassContext& pass, const op::Linear& op, int rows) {
  Gemm gemm = GemmOf(pass, op);
  AdjustArgs rest = {.values = static_cast<float*>(gemm.out),
                     .bias = nullptr,
                     .width = pass.Width(op.out),
                     .stride = StrideOf(pass.Width(op.out)),
                     .soft_cap = op.soft_cap};
  if (gemm.matrix->is_tiled) {
    RETURN_IF_ERROR(pass.resources.products.Multiply({.in = gemm.in,
                                                      .tokens = rows,
                                                      .matrix = gemm.matrix,
                                                      .bias = gemm.bias,
                                                      .scale = gemm.scale,
                                                      .out = gemm.out,
                                                      .out_is_float = gemm.out_is_float},
                                                     pass.stream));
  } else {
    // cuBLASLt adds only a bias of the output's type.
    if (gemm.out_is_float) std::swap(rest.bias, gemm.bias);
    RETURN_IF_ERROR(pass.resources.gemm_runner.Multiply(gemm, pass.stream));
  }
  if (rest.bias == nullptr && rest.soft_cap == 0) return OkStatus();
  REKINDLE_CHECK(gemm.out_is_float);
  return Launched(LaunchAdjust(rest, rows, pass.stream), "a product's bias and soft cap");
}

Status QueueOp(const PassContext& pass, const op::GatedLinear& op, int rows) {
  const int width = pass.Width(op.out);
  const GpuWeights& matrix = GateUpOf(pass, op.gate_up, op.activation, width, pass.Width(op.in));
  const Bf16* in = pass.At<Bf16>(op.in);
  Bf16* out = pass.At<Bf16>(op.out);
  if (matrix.is_tiled) {
    return pass.resources.products.Multiply(
        {.in = in, .tokens = rows, .matrix = &matrix, .activation = op.activation, .out = out},
        pass.stream);
  }
  const ActivationFormula formula = FormulaOf(op.activation);
  const auto plan = PlanFusedSwiGlu(matrix.columns, width, rows, pass.resources.multiprocessors);
  if (plan && pass.resources.is_hopper && op.activation.has_gate()) {
    const FusedSwiGluArgs args = {.normed = in,
                                  .weights = matrix.data(),
                                  .gated = out,
                                  .tokens = rows,
                                  .hidden = matrix.columns,
                                  .width = width,
                                  .tile_columns = plan->tile_columns,
                                  .pairs = plan->pairs,
                                  .formula = formula};
    return Launched(LaunchFusedSwiGlu(args, pass.stream), "a product with its activation");
  }
  RETURN_IF_ERROR(pass.resources.gemm_runner.Multiply({.in = in,
                                                       .tokens = rows,
                                                       .room = pass.Room(op.out),
                                                       .matrix = &matrix,
                                                       .out = pass.space.gate_up},
                                                      pass.stream));
  return Launched(LaunchActivate({pass.space.gate_up, out, width, formula}, rows, pass.stream),
                  "the activation");
}

// The kernel looks at the step's rows only to find padding. A step whose rows were gathered has
// none, so it does not matter that the scores' rows are then other ones.
Status QueueOp(const PassContext& pass, const op::Route& op, int rows) {
  const int experts = pass.Width(op.scores);
  const RouteArgs args = {.rows = pass.OnGpu(pass.layout.rows),
                          .scores = pass.At<float>(op.scores),
                          .choices = pass.At<ExpertChoice>(op.out),
                          .stride = StrideOf(experts),
                          .experts = experts,
                          .top_k = op.top_k,
                          .renormalizes = op.renormalizes,
                          .sigmoid_bias = pass.Precise(op.sigmoid_bias, experts),
                          .share_scale = op.share_scale,
                          .expert_scales = pass.Precise(op.expert_scales, experts)};
  return Launched(LaunchRoute(args, rows, pass.stream), "the routing");
}

Status QueueOp(const PassContext& pass, const op::Experts& op, int rows) {
  const Weight& down = pass.program.weights[op.down];
  const int top_k = pass.Width(op.routing) / 2;
  const int slots = rows * top_k;
  const GroupArgs grouping = {.choices = pass.At<ExpertChoice>(op.routing),
                              .slots = pass.space.slots,
                              .slot_rows = pass.space.slot_rows,
                              .tiles = pass.space.expert_tiles,
                              .experts = down.experts,
                              .top_k = top_k,
                              .tile_slots = pass.resources.products.TileSlots(slots, down.experts)};
  RETURN_IF_ERROR(Launched(LaunchGroupChoices(grouping, rows, pass.stream), "the grouping"));

  const GpuWeights& gate_up =
      GateUpOf(pass, op.gate_up, op.activation, down.columns, pass.Width(op.in));
  ExpertGroups groups = {slots, grouping.tile_slots, grouping.tiles, grouping.slot_rows};
  RETURN_IF_ERROR(
      pass.resources.products.Multiply({.in = pass.At<Bf16>(op.in),
                                        .tokens = rows,
                                        .matrix = &gate_up,
                                        .bias = pass.Vector(op.gate_up_bias, gate_up.rows),
                                        .activation = op.activation,
                                        .out = pass.space.expert_gated,
                                        .groups = groups},
                                       pass.stream));
  groups.slot_rows = nullptr;
  RETURN_IF_ERROR(pass.resources.products.Multiply(
      {.in = pass.space.expert_gated,
       .tokens = slots,
       .matrix = &pass.Matrix(op.down, pass.Width(op.out), down.columns),
       .bias = pass.Vector(op.down_bias, down.rows),
       .out = pass.space.expert_results,
       .groups = groups},
      pass.stream));

  const SumExpertsArgs sum = {.choices = grouping.choices,
                              .slots = grouping.slots,
                              .results = pass.space.expert_results,
                              .shared = op.shared ? pass.At<Bf16>(*op.shared) : nullptr,
                              .out = pass.At<Bf16>(op.out),
                              .width = pass.Width(op.out),
                              .top_k = top_k,
                              .in = pass.At<Bf16>(op.in),
                              .shared_gate = pass.Precise(op.shared_gate, gate_up.columns),
                              .in_width = gate_up.columns};
  return Launched(LaunchSumExperts(sum, rows, pass.stream), "the experts' sum");
}

}  // namespace rekindle::cuda
