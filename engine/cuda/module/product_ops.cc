#include "engine/cuda/module/product_ops.h"

#include "engine/cuda/kernels/expert_launch.h"
#include "engine/cuda/module/swiglu_plan.h"

namespace rekindle::cuda {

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
  const Gemm gemm = GemmOf(pass, op);
  if (!gemm.matrix->is_tiled) return pass.resources.gemm_runner.Multiply(gemm, pass.stream);
  return pass.resources.products.Multiply({.in = gemm.in,
                                           .tokens = rows,
                                           .matrix = gemm.matrix,
                                           .bias = gemm.bias,
                                           .scale = gemm.scale,
                                           .out = gemm.out,
                                           .out_is_float = gemm.out_is_float},
                                          pass.stream);
}

Status QueueOp(const PassContext& pass, const op::GatedLinear& op, int rows) {
  const int width = pass.Width(op.out);
  const GpuWeights& matrix = pass.Matrix(op.gate_up, 2 * width, pass.Width(op.in));
  const Bf16* in = pass.At<Bf16>(op.in);
  Bf16* out = pass.At<Bf16>(op.out);
  if (matrix.is_tiled) {
    return pass.resources.products.Multiply(
        {.in = in, .tokens = rows, .matrix = &matrix, .out = out}, pass.stream);
  }
  const auto plan = PlanFusedSwiGlu(matrix.columns, width, rows, pass.resources.multiprocessors);
  if (plan && pass.resources.is_hopper) {
    const FusedSwiGluArgs args = {.normed = in,
                                  .weights = matrix.data(),
                                  .gated = out,
                                  .tokens = rows,
                                  .hidden = matrix.columns,
                                  .width = width,
                                  .tile_columns = plan->tile_columns,
                                  .pairs = plan->pairs};
    return Launched(LaunchFusedSwiGlu(args, pass.stream), "SwiGLU");
  }
  RETURN_IF_ERROR(pass.resources.gemm_runner.Multiply({.in = in,
                                                       .tokens = rows,
                                                       .room = pass.Room(op.out),
                                                       .matrix = &matrix,
                                                       .out = pass.space.gate_up},
                                                      pass.stream));
  return Launched(LaunchSwiGlu({pass.space.gate_up, out, width}, rows, pass.stream), "SwiGLU");
}

// The kernel looks at the step's rows only to find padding. A step whose rows were gathered has
// none, so it does not matter that the scores' rows are then other ones.
Status QueueOp(const PassContext& pass, const op::Route& op, int rows) {
  const RouteArgs args = {.rows = pass.OnGpu(pass.layout.rows),
                          .scores = pass.At<float>(op.scores),
                          .choices = pass.At<ExpertChoice>(op.out),
                          .stride = StrideOf(pass.Width(op.scores)),
                          .experts = pass.Width(op.scores),
                          .top_k = op.top_k,
                          .renormalizes = op.renormalizes};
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

  ExpertGroups groups = {slots, grouping.tile_slots, grouping.tiles, grouping.slot_rows};
  RETURN_IF_ERROR(pass.resources.products.Multiply(
      {.in = pass.At<Bf16>(op.in),
       .tokens = rows,
       .matrix = &pass.Matrix(op.gate_up, 2 * down.columns, pass.Width(op.in)),
       .out = pass.space.expert_gated,
       .groups = groups},
      pass.stream));
  groups.slot_rows = nullptr;
  RETURN_IF_ERROR(pass.resources.products.Multiply(
      {.in = pass.space.expert_gated,
       .tokens = slots,
       .matrix = &pass.Matrix(op.down, pass.Width(op.out), down.columns),
       .out = pass.space.expert_results,
       .groups = groups},
      pass.stream));

  const SumExpertsArgs sum = {.choices = grouping.choices,
                              .slots = grouping.slots,
                              .results = pass.space.expert_results,
                              .shared = op.shared ? pass.At<Bf16>(*op.shared) : nullptr,
                              .out = pass.At<Bf16>(op.out),
                              .width = pass.Width(op.out),
                              .top_k = top_k};
  return Launched(LaunchSumExperts(sum, rows, pass.stream), "the experts' sum");
}

}  // namespace rekindle::cuda
