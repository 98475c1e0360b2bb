#include "engine/cpu/program_runner.h"

#include <algorithm>
#include <cmath>
#include <variant>

#include "core/base/status.h"

namespace rekindle::cpu {

ProgramRunner::ProgramRunner(const SimdKernels& simd, const Model& model, const KvPool& kv,
                             WorkerPool& pool, const Workspace& space)
    : simd_(simd),
      model_(model),
      program_(model.program),
      kv_(kv),
      pool_(pool),
      space_(space),
      products_(simd, pool, space.scratch),
      experts_(simd, pool, products_, space) {}

void ProgramRunner::RunPass(std::span<const SlicePart> parts, int first_logits_row) {
  parts_ = parts;
  first_logits_row_ = first_logits_row;
  tokens_.clear();
  sampled_rows_.clear();
  for (const SlicePart& part : parts) {
    int position = part.position;
    for (const Token token : part.tokens) {
      tokens_.push_back({token, position, part.blocks[position / kBlockTokens]});
      ++position;
    }
    if (part.samples) sampled_rows_.push_back(static_cast<int>(tokens_.size()) - 1);
  }
  ComputeRotations();
  for (const Op& op : program_.ops) std::visit([this](const auto& each) { Run(each); }, op);
}

void ProgramRunner::ComputeRotations() {
  const int half = program_.kv.full.head_size / 2;
  pool_.ForEachRow(static_cast<int>(tokens_.size()), [&](int row) {
    const auto position = static_cast<float>(tokens_[row].position);
    for (size_t table = 0; table < space_.rotations.size(); ++table) {
      float* rotations = space_.rotations[table].Row(row);
      for (int i = 0; i < half; ++i) {
        const float angle = position * program_.rope_frequencies[table][i];
        rotations[i] = std::cos(angle);
        rotations[half + i] = std::sin(angle);
      }
    }
  });
}

std::vector<float> ProgramRunner::Read(ValueId id, int rows) const {
  if (id < 0 || id >= std::ssize(program_.values) || rows > RowsOf(id)) return {};
  const Rows from = ValueOf(id);
  if (from.data == nullptr) return {};
  std::vector<float> values;
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < WidthOf(id); ++column) {
      values.push_back(from.Row(row)[from.Offset(column)]);
    }
  }
  return values;
}

Rows ProgramRunner::ValueOf(ValueId id) const {
  Rows rows = space_.values[id];
  if (program_.values[id].kind == ValueKind::kLogits) rows.data = rows.Row(first_logits_row_);
  return rows;
}

int ProgramRunner::RowsOf(ValueId id) const {
  return static_cast<int>(program_.values[id].sampled_rows_only ? sampled_rows_.size()
                                                                : tokens_.size());
}

const CpuWeight& ProgramRunner::WeightOf(WeightId id) const {
  return static_cast<const CpuWeight&>(*model_.weights[id]);
}

const float* ProgramRunner::VectorOf(std::optional<WeightId> id, int size) const {
  if (!id) return nullptr;
  const std::vector<float>& vector = WeightOf(*id).vector;
  REKINDLE_CHECK(std::ssize(vector) >= size);
  return vector.data();
}

KvLayer ProgramRunner::LayerOf(int kv_layer) const {
  REKINDLE_CHECK(kv_layer >= 0 && kv_layer < program_.kv.full.layers);
  return {program_.kv.full, kv_, kv_layer};
}

void ProgramRunner::Run(const op::Embed& op) {
  const CpuWeight& table = WeightOf(op.table);
  const int width = WidthOf(op.out);
  REKINDLE_CHECK(table.depth() == width && table.columns() >= program_.vocab);
  const Rows out = ValueOf(op.out);
  // A row is spread over many cache lines of the table, so even one is worth a task.
  pool_.Run(RowsOf(op.out), [&](int row, int /*thread*/) {
    float* values = out.Row(row);
    table.ReadColumn(tokens_[row].token, values);
    for (float& value : std::span(values, width)) value *= op.scale;
    std::fill(values + width, values + out.width, 0.0F);
  });
}

void ProgramRunner::Run(const op::Norm& op) {
  const int width = WidthOf(op.residual);
  const NormTask task = {.residual = ValueOf(op.residual),
                         .addend = op.addend ? ValueOf(*op.addend) : Rows{},
                         .addend_scale = op.addend_scale,
                         .width = width,
                         .scale = VectorOf(op.scale, width),
                         .epsilon = op.epsilon,
                         .out = ValueOf(op.out)};
  pool_.ForEachRow(RowsOf(op.out), [&](int row) { simd_.add_and_norm(task, row); });
}

void ProgramRunner::MultiplyDense(ValueId in, GroupedProduct product) {
  const RowGroup all_rows = {.rows = RowsOf(in)};
  product.groups = {&all_rows, 1};
  product.in = ValueOf(in);
  product.prepared = space_.prepared;
  products_.Prepare(*product.matrix, product.groups, product.in, space_.prepared);
  products_.Multiply(product);
}

void ProgramRunner::Run(const op::Linear& op) {
  const CpuWeight& matrix = WeightOf(op.matrix);
  MultiplyDense(op.in, {.matrix = &matrix,
                        .bias = VectorOf(op.bias, matrix.columns()),
                        .scale = op.scale,
                        .out = ValueOf(op.out)});
}

void ProgramRunner::Run(const op::GatedLinear& op) {
  MultiplyDense(op.in, {.matrix = &WeightOf(op.gate_up), .out = ValueOf(op.out)});
}

void ProgramRunner::Run(const op::Route& op) {
  const int experts = WidthOf(op.scores);
  REKINDLE_CHECK(experts <= kMaxExperts && op.top_k <= std::min(experts, kMaxChosenExperts));
  const Rows scores = ValueOf(op.scores);
  const Rows out = ValueOf(op.out);
  pool_.ForEachRow(RowsOf(op.out),
                   [&](int row) { simd_.route(op, scores.Row(row), experts, out.Row(row)); });
}

void ProgramRunner::Run(const op::Experts& op) {
  experts_.Run({.tokens = RowsOf(op.out),
                .experts = program_.weights[op.down].experts,
                .chosen = WidthOf(op.routing) / 2,
                .gate_up = &WeightOf(op.gate_up),
                .down = &WeightOf(op.down),
                .in = ValueOf(op.in),
                .routing = ValueOf(op.routing),
                .shared = op.shared ? ValueOf(*op.shared) : Rows{},
                .out = ValueOf(op.out)});
}

void ProgramRunner::Run(const op::Rope& op) {
  const KvLayer layer = LayerOf(op.kv_layer);
  const Rows qkv = ValueOf(op.qkv);
  const float* query_scale = VectorOf(op.query_scale, program_.kv.full.head_size);
  const float* key_scale = VectorOf(op.key_scale, program_.kv.full.head_size);
  // Neighbouring tokens' keys share cache lines, so a task takes as many tokens as it can while
  // leaving work for every thread.
  const int rows = RowsOf(op.qkv);
  pool_.ForEach(rows, DivideUp(rows, pool_.balanced_tasks()), [&](int row) {
    simd_.rotate_and_store(layer, {.qkv = qkv.Row(row),
                                   .rotations = space_.rotations[op.frequencies].Row(row),
                                   .query_scale = query_scale,
                                   .key_scale = key_scale,
                                   .epsilon = op.epsilon,
                                   .block = tokens_[row].block,
                                   .slot = tokens_[row].position % kBlockTokens});
  });
}

void ProgramRunner::PlanAttention(bool sampled_rows_only) {
  const KvGroup& layout = program_.kv.full;
  const int group = layout.heads / layout.kv_heads;
  const int fair_share =
      DivideUp(static_cast<int>(tokens_.size()) * layout.heads, pool_.balanced_tasks());
  const int most = std::min(kMaxTaskRows, RoundUp(std::max(group, fair_share), kTileRows));
  attention_tasks_.clear();
  // The tasks are in order of rows, like those of other kernels, so that a row tends to stay with
  // one core.
  int row = 0;
  for (const SlicePart& part : parts_) {
    const int tokens = static_cast<int>(part.tokens.size());
    const int skipped = sampled_rows_only ? tokens - (part.samples ? 1 : 0) : 0;
    for (int query = skipped * group; query < tokens * group; query += most) {
      for (int kv_head = 0; kv_head < layout.kv_heads; ++kv_head) {
        attention_tasks_.push_back({part.blocks, part.position, row, kv_head, query,
                                    std::min(most, tokens * group - query)});
      }
    }
    row += tokens;
  }
}

void ProgramRunner::Run(const op::Attention& op) {
  const AttentionLayer layer = {LayerOf(op.kv_layer), op.scale, ValueOf(op.qkv), ValueOf(op.out)};
  PlanAttention(op.only_sampled_rows_matter);
  pool_.Run(static_cast<int>(attention_tasks_.size()), [&](int task, int thread) {
    simd_.attend(layer, attention_tasks_[task], space_.scratch.Row(thread));
  });
}

void ProgramRunner::Run(const op::KeepRows& op) {
  const Rows in = ValueOf(op.in);
  const Rows out = ValueOf(op.out);
  pool_.ForEachRow(RowsOf(op.out), [&](int row) { CopyRow(in, sampled_rows_[row], out, row); });
}

}  // namespace rekindle::cpu
