#include "engine/cuda/module/attention_ops.h"

#include <cmath>
#include <numbers>
#include <string_view>
#include <vector>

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

// Returns the step's tables, moved so that each block's entry is the page which holds the layer.
const int* TablesOf(const PassContext& pass, CacheGroup group, int layer) {
  return pass.OnGpu(pass.layout.tables) + pass.program.kv.LayerPlace(group, layer).page;
}

}  // namespace

Status PrepareAttention(const KvLayout& kv, bool is_hopper) {
  for (const CacheGroup group : kAttentionGroups) {
    if (kv[group].layers == 0) continue;
    const auto [decode, prefill] = AttentionKernelsFor(kv[group], is_hopper);
    RETURN_IF_ERROR(Check(decode.prepare(), "preparing decode attention"));
    RETURN_IF_ERROR(Check(prefill.prepare(), "preparing prefill attention"));
  }
  return OkStatus();
}

Status QueueOp(const PassContext& pass, const op::Rope& op, int rows) {
  const KvGroup& group = pass.program.kv[op.group];
  const std::vector<float>& frequencies = pass.program.rope_frequencies[op.frequencies];
  const bool has_window = op.group == CacheGroup::kWindow;
  const RopeArgs args = {
      .rows = pass.OnGpu(pass.layout.rows),
      .window_pages = has_window ? TablesOf(pass, op.group, op.kv_layer) : nullptr,
      .qkv = pass.At<Bf16>(op.qkv),
      .qkv_width = pass.Width(op.qkv),
      .frequencies = pass.space.rope_frequencies + RopeTableStart(pass.program, op.frequencies),
      .frequency_count = static_cast<int>(frequencies.size()),
      .query_scale = pass.Vector(op.query_scale, group.head_size),
      .key_scale = pass.Vector(op.key_scale, group.head_size),
      .scale_offset = op.scale_offset,
      .epsilon = op.epsilon,
      .values_from_keys = op.values_from_keys,
      .normalizes_values = op.normalizes_values,
      .kv = LayerOf(pass, op.group, op.kv_layer)};
  const auto launch = group.type == KvType::k8Bit ? LaunchCompactRope : LaunchRope;
  return Launched(launch(args, rows, pass.stream), "RoPE");
}

Status QueueOp(const PassContext& pass, const op::Attention& op, int /*rows*/) {
  const KvGroup& group = pass.program.kv[op.group];
  const double log2_scale = std::numbers::log2e * op.scale / std::sqrt(group.head_size);
  const AttentionArgs args = {.qkv = pass.At<Bf16>(op.qkv),
                              .qkv_width = pass.Width(op.qkv),
                              .attended = pass.At<Bf16>(op.out),
                              .tables = TablesOf(pass, op.group, op.kv_layer),
                              .table_stride = pass.program.kv.shape().pages(op.group),
                              .window_tokens = WindowOf(group),
                              .sinks = pass.Precise(op.sinks, group.heads),
                              .partials = pass.space.partials,
                              .partial_log_sums = pass.space.partial_log_sums,
                              .log2_scale = static_cast<float>(log2_scale),
                              .kv = LayerOf(pass, op.group, op.kv_layer)};
  const auto launch = [&](auto launcher, const auto& work, std::string_view kernel) {
    if (work.count == 0) return OkStatus();
    return Launched(launcher(args, pass.OnGpu(work), work.count, pass.stream), kernel);
  };
  const PackedAttention& lists = pass.layout.attention[static_cast<size_t>(op.group)];
  const auto [decode, prefill] = AttentionKernelsFor(group, pass.resources.is_hopper);
  RETURN_IF_ERROR(launch(prefill.launch, lists.prefill, "prefill attention"));
  RETURN_IF_ERROR(launch(decode.launch, lists.decode, "decode attention"));
  return launch(LaunchMergeAttention, lists.merges, "the merging of attention");
}

}  // namespace rekindle::cuda
