#include "engine/cuda/module/forward_pass.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "engine/cuda/module/swiglu_plan.h"
#include "engine/cuda/module/weights.h"

namespace rekindle::cuda {
namespace {

const GpuWeights& Matrix(const Weights& weights, int rows, int columns) {
  const auto& matrix = static_cast<const GpuWeights&>(weights);
  REKINDLE_CHECK(matrix.rows == rows && matrix.columns == columns);
  return matrix;
}

const Bf16* Vector(const Weights* weights, int size) {
  return weights == nullptr ? nullptr : Matrix(*weights, 1, size).data();
}

}  // namespace

ForwardPass::ForwardPass(const ForwardPassResources& resources, const StepLayout& layout,
                         cudaStream_t stream)
    : shape_(resources.shape),
      space_(resources.space),
      kv_pool_(resources.kv_pool),
      gemm_runner_(resources.gemm_runner),
      is_hopper_(resources.is_hopper),
      multiprocessors_(resources.multiprocessors),
      layout_(layout),
      stream_(stream),
      rows_(layout.rows.count),
      room_(space_.tokens),
      residual_(space_.residual),
      attended_(space_.attended) {}

Status ForwardPass::Finish() {
  if (const std::optional<Gemm> gemm = std::exchange(projection_, std::nullopt)) {
    status_.Update(gemm_runner_.Multiply(*gemm, stream_));
  }
  return status_;
}

void* ForwardPass::Address(Activation activation) const {
  switch (activation) {
    case Activation::kResidual:
      return residual_;
    case Activation::kNormed:
      return space_.normed;
    case Activation::kQkv:
      return space_.qkv;
    case Activation::kAttended:
      return attended_;
    case Activation::kGated:
      return space_.gated;
    case Activation::kProjected:
      return space_.projected;
    case Activation::kLogits:
      return space_.logits;
  }
  return nullptr;
}

void ForwardPass::Launched(cudaError_t error, std::string_view kernel) {
  if (error != cudaSuccess) status_.Update(Check(error, fmt::format("launching {}", kernel)));
}

KvLayer ForwardPass::Layer(int layer) const {
  REKINDLE_CHECK(layer >= 0 && layer < shape_.layers);
  const int64_t layer_stride =
      kBlockTokens * shape_.kv_bytes_per_token() / shape_.layers / int64_t{sizeof(Bf16)};
  return {kv_pool_ + layer * layer_stride, shape_.layers * layer_stride, shape_.heads,
          shape_.kv_heads, shape_.head_size};
}

void ForwardPass::Embed(const Weights& table) {
  if (!Proceed()) return;
  const EmbedArgs args = {layout_.rows.In(space_.step), space_.sampled_tokens,
                          Matrix(table, shape_.vocab, shape_.hidden).data(), residual_,
                          shape_.hidden};
  Launched(LaunchEmbed(args, rows_, stream_), "the embedding");
}

void ForwardPass::Norm(const Bf16* addend, const Weights& scale) {
  if (!Proceed()) return;
  const NormArgs args = {.residual = residual_,
                         .addend = addend,
                         .scale = Vector(&scale, shape_.hidden),
                         .normed = space_.normed,
                         .hidden = shape_.hidden,
                         .epsilon = shape_.norm_epsilon};
  Launched(LaunchNorm(args, rows_, stream_), "RMSNorm");
}

void ForwardPass::AddAndNorm(const Weights& scale) {
  if (!projection_) return Norm(space_.projected, scale);
  projection_->out = residual_;
  projection_->out_is_float = true;
  projection_->adds = true;
  Norm(nullptr, scale);
}

void ForwardPass::MatMul(Activation in, const Weights& matrix, const Weights* bias,
                         Activation out) {
  if (!Proceed()) return;
  if (IsFloat(in) || (IsFloat(out) && bias != nullptr)) {
    status_ = Unimplemented("on CUDA, a product cannot read the residual or give biased logits");
    return;
  }
  const Gemm gemm = {
      .in = static_cast<const Bf16*>(Address(in)),
      .tokens = rows_,
      .room = room_,
      .matrix = &Matrix(matrix, ActivationWidth(out, shape_), ActivationWidth(in, shape_)),
      .bias = Vector(bias, ActivationWidth(out, shape_)),
      .out = Address(out),
      .out_is_float = IsFloat(out)};
  if (out == Activation::kProjected && bias == nullptr && rows_ >= kAddingGemmRows) {
    projection_ = gemm;
  } else {
    status_ = gemm_runner_.Multiply(gemm, stream_);
  }
}

void ForwardPass::SwiGlu(const Weights& gate_up) {
  if (!Proceed()) return;
  const GpuWeights& matrix = Matrix(gate_up, 2 * shape_.intermediate, shape_.hidden);
  if (const auto plan = PlanFusedSwiGlu(shape_, rows_, multiprocessors_); plan && is_hopper_) {
    const FusedSwiGluArgs args = {.normed = space_.normed,
                                  .weights = matrix.data(),
                                  .gated = space_.gated,
                                  .tokens = rows_,
                                  .hidden = shape_.hidden,
                                  .width = shape_.intermediate,
                                  .tile_columns = plan->tile_columns,
                                  .pairs = plan->pairs};
    return Launched(LaunchFusedSwiGlu(args, stream_), "SwiGLU");
  }
  status_ = gemm_runner_.Multiply({.in = space_.normed,
                                   .tokens = rows_,
                                   .room = room_,
                                   .matrix = &matrix,
                                   .out = space_.gate_up},
                                  stream_);
  if (!Proceed()) return;
  Launched(LaunchSwiGlu({space_.gate_up, space_.gated, shape_.intermediate}, rows_, stream_),
           "SwiGLU");
}

void ForwardPass::RotateAndStoreKv(int layer, const Weights* query_scale,
                                   const Weights* key_scale) {
  if (!Proceed()) return;
  const RopeArgs args = {.rows = layout_.rows.In(space_.step),
                         .qkv = space_.qkv,
                         .frequencies = space_.rope_frequencies,
                         .query_scale = Vector(query_scale, shape_.head_size),
                         .key_scale = Vector(key_scale, shape_.head_size),
                         .epsilon = shape_.norm_epsilon,
                         .kv = Layer(layer)};
  const auto launch = shape_.kv_type == KvType::k8Bit ? LaunchCompactRope : LaunchRope;
  Launched(launch(args, rows_, stream_), "RoPE");
}

void ForwardPass::Attend(int layer) {
  if (!Proceed()) return;
  const AttentionArgs args = {
      .qkv = space_.qkv,
      .attended = attended_,
      .tables = layout_.tables.In(space_.step),
      .partials = space_.partials,
      .partial_log_sums = space_.partial_log_sums,
      .log2_scale = static_cast<float>(std::numbers::log2e / std::sqrt(shape_.head_size)),
      .kv = Layer(layer)};
  const auto launch = [&](auto launcher, const auto& work, std::string_view kernel) {
    if (work.count == 0 || !Proceed()) return;
    Launched(launcher(args, work.In(space_.step), work.count, stream_), kernel);
  };
  const bool compact = shape_.kv_type == KvType::k8Bit;
  const auto prefill = is_hopper_ ? LaunchHopperPrefillAttention : LaunchPrefillAttention;
  launch(compact ? LaunchCompactPrefillAttention : prefill, layout_.prefill, "prefill attention");
  launch(compact ? LaunchCompactDecodeAttention : LaunchDecodeAttention, layout_.decode,
         "decode attention");
  launch(LaunchMergeAttention, layout_.merges, "the merging of attention");
}

void ForwardPass::KeepSampledRows() {
  room_ = space_.slices;
  if (layout_.all_rows_sample) return;
  rows_ = layout_.sampled_rows.count;
  const auto keep = [&]<typename T>(Activation activation, T*& current, T* kept) {
    if (!Proceed()) return;
    const int row_bytes = ActivationWidth(activation, shape_) * static_cast<int>(sizeof(T));
    const GatherArgs args = {layout_.sampled_rows.In(space_.step), current, kept, row_bytes};
    Launched(LaunchGather(args, rows_, stream_), "the gathering of rows");
    current = kept;
  };
  keep(Activation::kResidual, residual_, space_.kept_residual);
  keep(Activation::kAttended, attended_, space_.kept_attended);
}

}  // namespace rekindle::cuda
