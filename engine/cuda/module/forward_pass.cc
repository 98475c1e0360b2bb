#include "engine/cuda/module/forward_pass.h"

#include <variant>

#include "engine/cuda/module/attention_ops.h"
#include "engine/cuda/module/pass_context.h"
#include "engine/cuda/module/product_ops.h"
#include "engine/cuda/module/recurrent_ops.h"

namespace rekindle::cuda {
namespace {

Status QueueOp(const PassContext& pass, const op::Embed& op, int rows) {
  const GpuWeights& table = pass.Matrix(op.table, pass.program.vocab, pass.Width(op.out));
  const TokenRow* tokens = pass.OnGpu(pass.layout.rows);
  if (table.is_tiled) {
    return ProductRunner::Embed(tokens, pass.space.sampled_tokens, pass.At<float>(op.out), table,
                                op.scale, rows, pass.stream);
  }
  const EmbedArgs args = {.rows = tokens,
                          .sampled_tokens = pass.space.sampled_tokens,
                          .table = table.data(),
                          .residual = pass.At<float>(op.out),
                          .hidden = table.columns,
                          .scale = op.scale};
  return Launched(LaunchEmbed(args, rows, pass.stream), "the embedding");
}

Status QueueOp(const PassContext& pass, const op::Norm& op, int rows) {
  const int width = pass.Width(op.out);
  const NormArgs args = {.residual = pass.At<float>(op.residual),
                         .addend = op.addend ? pass.At<Bf16>(*op.addend) : nullptr,
                         .addend_norm = pass.Vector(op.addend_norm, width),
                         .sum_scale = pass.Precise(op.sum_scale, 1),
                         .scale = pass.Vector(op.scale, width),
                         .normed = pass.At<Bf16>(op.out),
                         .hidden = width,
                         .epsilon = op.epsilon,
                         .addend_scale = op.addend_scale,
                         .scale_offset = op.scale_offset};
  return Launched(LaunchNorm(args, rows, pass.stream), "RMSNorm");
}

Status QueueOp(const PassContext& pass, const op::Sum& op, int rows) {
  const int width = pass.Width(op.out);
  const SumTermsArgs args = {.first = pass.At<Bf16>(op.first),
                             .first_norm = pass.Vector(op.first_norm, width),
                             .second = op.second ? pass.At<Bf16>(*op.second) : nullptr,
                             .second_norm = pass.Vector(op.second_norm, width),
                             .out = pass.At<Bf16>(op.out),
                             .width = width,
                             .epsilon = op.epsilon};
  return Launched(LaunchSumTerms(args, rows, pass.stream), "the sum");
}

Status QueueOp(const PassContext& pass, const op::SigmoidGate& op, int rows) {
  const SigmoidGateArgs args = {pass.At<Bf16>(op.gate), pass.At<Bf16>(op.value),
                                pass.Width(op.value)};
  return Launched(LaunchSigmoidGate(args, rows, pass.stream), "the sigmoid gate");
}

Status QueueOp(const PassContext& pass, const op::KeepRows& op, int rows) {
  if (pass.layout.all_rows_sample) return OkStatus();
  const GatherArgs args = {pass.OnGpu(pass.layout.sampled_rows), pass.At<void>(op.in),
                           pass.At<void>(op.out),
                           static_cast<int>(RowBytes(pass.program.values[op.in]))};
  return Launched(LaunchGather(args, rows, pass.stream), "the gathering of rows");
}

bool GemmCanAdd(const PassContext& pass, const op::Linear& linear, const op::Norm& norm) {
  return norm.addend == linear.out && !norm.addend_norm && !norm.sum_scale && !linear.bias &&
         pass.Rows(linear.out) >= kAddingGemmRows && !IsTiled(pass.program.weights[linear.matrix]);
}

Status QueueAddingGemm(const PassContext& pass, const op::Linear& linear, op::Norm norm) {
  Gemm gemm = GemmOf(pass, linear);
  gemm.scale *= norm.addend_scale;
  gemm.out = pass.At<float>(norm.residual);
  gemm.out_is_float = true;
  gemm.adds = true;
  RETURN_IF_ERROR(pass.resources.gemm_runner.Multiply(gemm, pass.stream));
  norm.addend.reset();
  return QueueOp(pass, norm, gemm.tokens);
}

}  // namespace

Status QueueForwardPass(const ForwardPassResources& resources, const StepLayout& layout,
                        cudaStream_t stream) {
  const PassContext pass = {resources, resources.model.program, resources.space, layout, stream};
  const std::vector<Op>& ops = pass.program.ops;
  for (size_t i = 0; i < ops.size(); ++i) {
    const auto* linear = std::get_if<op::Linear>(&ops[i]);
    const auto* norm = i + 1 < ops.size() ? std::get_if<op::Norm>(&ops[i + 1]) : nullptr;
    if (linear != nullptr && norm != nullptr && GemmCanAdd(pass, *linear, *norm)) {
      RETURN_IF_ERROR(QueueAddingGemm(pass, *linear, *norm));
      ++i;
    } else if (const int rows = pass.Rows(ValuesWritten(ops[i]).back()); rows > 0) {
      RETURN_IF_ERROR(std::visit([&](const auto& op) { return QueueOp(pass, op, rows); }, ops[i]));
    }
  }
  return OkStatus();
}

}  // namespace rekindle::cuda
