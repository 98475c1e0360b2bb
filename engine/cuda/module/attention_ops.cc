#include "engine/cuda/module/attention_ops.h"

#include <cmath>
#include <numbers>
#include <string_view>

namespace rekindle::cuda {
namespace {

KvLayer LayerOf(const PassContext& pass, CacheGroup group, int layer) {
  const KvLayout& kv = pass.program.kv;
  const KvGroup& shape = kv[group];
  REKINDLE_CHECK(layer >= 0 && layer < shape.layers);
  std::byte* data = pass.resources.kv_pool + kv.LayerPlace(group, layer).offset_bytes;
  return {reinterpret_cast<Bf16*>(data), kv.page_bytes() / int64_t{sizeof(Bf16)}, shape.heads,
          shape.kv_heads, shape.head_size};
}

}  // namespace

Status QueueOp(const PassContext& pass, const op::Rope& op, int rows) {
  const KvGroup& group = pass.program.kv[op.group];
  const RopeArgs args = {
      .rows = pass.OnGpu(pass.layout.rows),
      .qkv = pass.At<Bf16>(op.qkv),
      .frequencies = pass.space.rope_frequencies + RopeTableStart(pass.program, op.frequencies),
      .query_scale = pass.Vector(op.query_scale, group.head_size),
      .key_scale = pass.Vector(op.key_scale, group.head_size),
      .epsilon = op.epsilon,
      .kv = LayerOf(pass, op.group, op.kv_layer)};
  const auto launch = group.type == KvType::k8Bit ? LaunchCompactRope : LaunchRope;
  return Launched(launch(args, rows, pass.stream), "RoPE");
}

Status QueueOp(const PassContext& pass, const op::Attention& op, int /*rows*/) {
  const KvGroup& group = pass.program.kv[op.group];
  const double log2_scale = std::numbers::log2e * op.scale / std::sqrt(group.head_size);
  const AttentionArgs args = {.qkv = pass.At<Bf16>(op.qkv),
                              .attended = pass.At<Bf16>(op.out),
                              .tables = pass.OnGpu(pass.layout.tables),
                              .partials = pass.space.partials,
                              .partial_log_sums = pass.space.partial_log_sums,
                              .log2_scale = static_cast<float>(log2_scale),
                              .kv = LayerOf(pass, op.group, op.kv_layer)};
  const auto launch = [&](auto launcher, const auto& work, std::string_view kernel) {
    if (work.count == 0) return OkStatus();
    return Launched(launcher(args, pass.OnGpu(work), work.count, pass.stream), kernel);
  };
  const PackedAttention& lists = pass.layout.attention[static_cast<size_t>(op.group)];
  const bool compact = group.type == KvType::k8Bit;
  const auto prefill =
      pass.resources.is_hopper ? LaunchHopperPrefillAttention : LaunchPrefillAttention;
  RETURN_IF_ERROR(launch(compact ? LaunchCompactPrefillAttention : prefill, lists.prefill,
                         "prefill attention"));
  RETURN_IF_ERROR(launch(compact ? LaunchCompactDecodeAttention : LaunchDecodeAttention,
                         lists.decode, "decode attention"));
  return launch(LaunchMergeAttention, lists.merges, "the merging of attention");
}

}  // namespace rekindle::cuda
