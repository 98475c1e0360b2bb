#include "engine/cpu/attention_runner.h"

#include <algorithm>
#include <cmath>

#include "core/base/status.h"

namespace rekindle::cpu {

void AttentionRunner::ComputeRotations() {
  pool_.ForEachRow(static_cast<int>(pass_.rows().size()), [&](int row) {
    const auto position = static_cast<float>(pass_.rows()[row].position);
    for (size_t table = 0; table < space_.rotations.size(); ++table) {
      const std::vector<float>& frequencies = pass_.program().rope_frequencies[table];
      float* rotations = space_.rotations[table].Row(row);
      for (size_t i = 0; i < frequencies.size(); ++i) {
        const float angle = position * frequencies[i];
        rotations[i] = std::cos(angle);
        rotations[frequencies.size() + i] = std::sin(angle);
      }
    }
  });
}

KvLayer AttentionRunner::LayerOf(CacheGroup group, int kv_layer) const {
  const KvLayout& kv = pass_.program().kv;
  REKINDLE_CHECK(kv_layer >= 0 && kv_layer < kv[group].layers);
  return {pages_, kv, group, kv_layer};
}

void AttentionRunner::Run(const op::Rope& op) {
  const int head_size = pass_.program().kv[op.group].head_size;
  const RopeLayer layer = {
      .op = op,
      .kv = LayerOf(op.group, op.kv_layer),
      .qkv = pass_.ValueOf(op.qkv),
      .rotations = space_.rotations[op.frequencies],
      .pairs = static_cast<int>(pass_.program().rope_frequencies[op.frequencies].size()),
      .query_scale = pass_.VectorOf(op.query_scale, head_size),
      .key_scale = pass_.VectorOf(op.key_scale, head_size)};
  // Neighbouring tokens' keys share cache lines, so a task takes as many tokens as it can while
  // leaving work for every thread.
  const int rows = pass_.RowsOf(op.qkv);
  pool_.ForEach(rows, DivideUp(rows, pool_.balanced_tasks()), [&](int row) {
    const ForwardPass::Row& token = pass_.rows()[row];
    simd_.rotate_and_store(layer, row, token.part->pages(op.group), token.position);
  });
}

void AttentionRunner::PlanTasks(const op::Attention& op) {
  const KvGroup& shape = pass_.program().kv[op.group];
  const int group = shape.heads / shape.kv_heads;
  const int fair_share =
      DivideUp(static_cast<int>(pass_.rows().size()) * shape.heads, pool_.balanced_tasks());
  const int most = std::min(kMaxTaskRows, RoundUp(std::max(group, fair_share), kTileRows));
  tasks_.clear();
  // The tasks are in order of rows, like those of other kernels, so that a row tends to stay with
  // one core.
  for (const SlicePart& part : pass_.parts()) {
    const int tokens = part.rows();
    const int skipped = op.only_sampled_rows_matter ? tokens - (part.samples ? 1 : 0) : 0;
    for (int query = skipped * group; query < tokens * group; query += most) {
      for (int kv_head = 0; kv_head < shape.kv_heads; ++kv_head) {
        tasks_.push_back({part.pages(op.group), part.position, part.row, kv_head, query,
                          std::min(most, tokens * group - query)});
      }
    }
  }
}

void AttentionRunner::Run(const op::Attention& op) {
  const AttentionLayer layer = {
      .kv = LayerOf(op.group, op.kv_layer),
      .scale = op.scale,
      .sinks = pass_.VectorOf(op.sinks, pass_.program().kv[op.group].heads),
      .qkv = pass_.ValueOf(op.qkv),
      .attended = pass_.ValueOf(op.out)};
  PlanTasks(op);
  pool_.Run(static_cast<int>(tasks_.size()), [&](int task, int thread) {
    simd_.attend(layer, tasks_[task], space_.scratch.Row(thread));
  });
}

}  // namespace rekindle::cpu
