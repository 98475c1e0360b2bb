#include "engine/cpu/cpu_kernels.h"

#include <algorithm>
#include <cmath>

#include "core/base/status.h"
#include "engine/cpu/packed_weights.h"

namespace rekindle::cpu {
namespace {

// The most bytes of input rows that one task multiplies. It leaves room in the L2 cache for two
// strips of weights, each kColumnMultiple columns wide.
constexpr int kTaskInputBytes = 384 << 10;
// Fewer tasks than this for each thread would leave some of them idle at the end of a kernel.
constexpr int kTasksPerThread = 4;

struct BufferPlan {
  Activation activation;
  int width;
  bool tiled;  // An activation that a product reads must be tiled.
};

std::array<BufferPlan, 6> PlanBuffers(const ModelShape& shape) {
  const auto padded = [](int width) { return RoundUp(width, kColumnMultiple); };
  return {{{Activation::kResidual, padded(shape.hidden), false},
           {Activation::kNormed, padded(shape.hidden), true},
           {Activation::kQkv, padded(shape.qkv_width()), false},
           {Activation::kAttended, padded(shape.heads * shape.head_size), true},
           {Activation::kGated, padded(shape.intermediate), true},
           {Activation::kProjected, padded(shape.hidden), false}}};
}

int ScratchFloats(const ModelShape& shape) {
  return static_cast<int>(std::max(kMatMulScratchFloats, AttentionScratchFloats(shape.head_size)));
}

const PackedMatrix& MatrixOf(const Weights& weights) {
  return dynamic_cast<const PackedMatrix&>(weights);
}

// Returns null if `weights` is null.
const float* VectorOf(const Weights* weights, int size) {
  if (weights == nullptr) return nullptr;
  const std::vector<float>& values = dynamic_cast<const PackedVector&>(*weights).values;
  REKINDLE_CHECK(std::ssize(values) >= size);
  return values.data();
}

// Divides `rows` into the fewest equal parts of at most `most` rows, and returns a part's size
// rounded up to whole tiles.
int EvenRows(int rows, int most) {
  return RoundUp(DivideUp(rows, DivideUp(rows, most)), kTileRows);
}

void MoveRow(const Rows& rows, int from, int to) {
  for (int column = 0; column < rows.width; column += kChunkColumns) {
    const size_t offset = rows.Offset(column);
    std::copy_n(rows.Row(from) + offset, kChunkColumns, rows.Row(to) + offset);
  }
}

}  // namespace

int64_t CpuKernels::MemoryBytes(const ModelShape& shape, int rows, int threads) {
  int64_t width = shape.head_size;
  for (const BufferPlan& plan : PlanBuffers(shape)) width += plan.width;
  const int64_t floats = width * RoundUp(rows, kTileRows) + int64_t{threads} * ScratchFloats(shape);
  return floats * int64_t{sizeof(float)};
}

CpuKernels::CpuKernels(const SimdKernels& simd, const ModelShape& shape, const KvPool& kv,
                       WorkerPool& pool, int rows, std::byte* memory)
    : simd_(simd), shape_(shape), kv_(kv), pool_(pool) {
  rows = RoundUp(rows, kTileRows);
  scratch_ = {reinterpret_cast<float*>(memory), ScratchFloats(shape), false};
  rotations_ = {scratch_.Row(pool.threads()), shape.head_size, false};
  float* next = rotations_.Row(rows);
  for (const BufferPlan& plan : PlanBuffers(shape)) {
    buffer(plan.activation) = {next, plan.width, plan.tiled};
    next = buffer(plan.activation).Row(rows);
  }
}

void CpuKernels::BeginPass(std::span<const SlicePart> parts, const Rows& logits) {
  parts_ = parts;
  buffer(Activation::kLogits) = logits;
  tokens_.clear();
  for (const SlicePart& part : parts) {
    int position = part.position;
    for (const Token token : part.tokens) {
      tokens_.push_back({token, position, part.blocks[position / kBlockTokens]});
      ++position;
    }
  }
  rows_ = static_cast<int>(tokens_.size());
  ForEachRow(kTileRows, [&](int row) {
    const int half = shape_.head_size / 2;
    float* rotations = rotations_.Row(row);
    for (int i = 0; i < half; ++i) {
      const float angle = static_cast<float>(tokens_[row].position) * shape_.rope_frequencies[i];
      rotations[i] = std::cos(angle);
      rotations[half + i] = std::sin(angle);
    }
  });
}

std::vector<float> CpuKernels::Read(Activation activation, int rows) {
  const Rows& from = buffer(activation);
  std::vector<float> values;
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < ActivationWidth(activation, shape_); ++column) {
      values.push_back(from.Row(row)[from.Offset(column)]);
    }
  }
  return values;
}

void CpuKernels::ForEachRow(int rows_per_task, absl::FunctionRef<void(int row)> body) {
  pool_.Run(DivideUp(rows_, rows_per_task), [&](int task, int /*thread*/) {
    const int end = std::min(rows_, (task + 1) * rows_per_task);
    for (int row = task * rows_per_task; row < end; ++row) body(row);
  });
}

void CpuKernels::Embed(const Weights& table) {
  const PackedMatrix& matrix = MatrixOf(table);
  REKINDLE_CHECK(matrix.depth == shape_.hidden && matrix.columns >= shape_.vocab);
  const Rows& residual = buffer(Activation::kResidual);
  ForEachRow(1, [&](int row) {
    matrix.ReadColumn(tokens_[row].token, residual.Row(row));
    std::fill(residual.Row(row) + shape_.hidden, residual.Row(row + 1), 0.0F);
  });
}

void CpuKernels::Norm(const Weights& scale) { NormRows(scale, false); }

void CpuKernels::AddAndNorm(const Weights& scale) { NormRows(scale, true); }

void CpuKernels::NormRows(const Weights& scale, bool add) {
  const float* factors = VectorOf(&scale, shape_.hidden);
  ForEachRow(kTileRows, [&](int row) {
    simd_.add_and_norm(shape_, buffer(Activation::kResidual).Row(row),
                       add ? buffer(Activation::kProjected).Row(row) : nullptr, factors,
                       buffer(Activation::kNormed).Row(row));
  });
}

void CpuKernels::MatMul(Activation in, const Weights& matrix, const Weights* bias, Activation out) {
  const PackedMatrix& packed = MatrixOf(matrix);
  RunProduct({.in = buffer(in),
              .matrix = &packed,
              .bias = VectorOf(bias, packed.columns),
              .out = buffer(out)});
}

void CpuKernels::SwiGlu(const Weights& gate_up) {
  RunProduct({.in = buffer(Activation::kNormed),
              .matrix = &MatrixOf(gate_up),
              .gated = true,
              .out = buffer(Activation::kGated)});
}

void CpuKernels::RunProduct(const MatMulTask& whole) {
  const PackedMatrix& matrix = *whole.matrix;
  REKINDLE_CHECK(whole.in.tiled && matrix.depth <= whole.in.width);
  REKINDLE_CHECK(matrix.columns <= whole.out.width * (whole.gated ? 2 : 1));
  if (rows_ == 0) return;

  const int tile_bytes = kTileRows * std::min(matrix.depth, kMaxDepthRun) * int{sizeof(float)};
  const int rows =
      EvenRows(rows_, std::min(kMaxTaskRows, kTaskInputBytes / tile_bytes * kTileRows));
  const int row_tasks = DivideUp(rows_, rows);
  // Narrow tasks balance best, and a thread's next task finds the same input rows in its cache. Two
  // cases need wide tasks, though. Rows longer than kMaxDepthRun are reused only within a task. And
  // with few rows, a narrow task is so short that the cost of claiming it matters.
  const bool wide = matrix.depth > kMaxDepthRun || rows_ <= 2 * kTileRows;
  int columns = wide ? kMaxTaskColumns : kColumnMultiple;
  while (columns > kColumnMultiple &&
         row_tasks * matrix.columns / columns < kTasksPerThread * pool_.threads()) {
    columns /= 2;
  }
  const int column_tasks = DivideUp(matrix.columns, columns);

  pool_.Run(row_tasks * column_tasks, [&](int index, int thread) {
    MatMulTask task = whole;
    task.first_row = index / column_tasks * rows;
    task.rows = std::min(rows, rows_ - task.first_row);
    task.first_column = index % column_tasks * columns;
    task.columns = std::min(columns, matrix.columns - task.first_column);
    simd_.mat_mul(task, scratch(thread));
  });
}

AttentionLayer CpuKernels::LayerOf(int layer) {
  REKINDLE_CHECK(layer >= 0 && layer < shape_.layers);
  return {shape_, kv_, layer, buffer(Activation::kQkv), buffer(Activation::kAttended)};
}

void CpuKernels::RotateAndStoreKv(int layer, const Weights* query_scale, const Weights* key_scale) {
  const AttentionLayer shared = LayerOf(layer);
  const float* query_factors = VectorOf(query_scale, shape_.head_size);
  const float* key_factors = VectorOf(key_scale, shape_.head_size);
  // Neighbouring tokens' keys share cache lines, so a task takes as many tokens as it can while
  // leaving work for every thread.
  const int rows_per_task = DivideUp(rows_, kTasksPerThread * pool_.threads());
  ForEachRow(rows_per_task, [&](int row) {
    simd_.rotate_and_store(shared, {.qkv = shared.qkv.Row(row),
                                    .rotations = rotations_.Row(row),
                                    .query_scale = query_factors,
                                    .key_scale = key_factors,
                                    .block = tokens_[row].block,
                                    .slot = tokens_[row].position % kBlockTokens});
  });
}

void CpuKernels::PlanAttention(bool sampled_rows_only) {
  const int group = shape_.heads / shape_.kv_heads;
  const int fair_share = DivideUp(rows_ * shape_.heads, kTasksPerThread * pool_.threads());
  const int most = std::min(kMaxTaskRows, RoundUp(std::max(group, fair_share), kTileRows));
  attention_tasks_.clear();
  // The tasks are in order of rows, like those of other kernels, so that a row tends to stay with
  // one core.
  int row = 0;
  for (const SlicePart& part : parts_) {
    const int tokens = static_cast<int>(part.tokens.size());
    const int skipped = sampled_rows_only ? tokens - (part.samples ? 1 : 0) : 0;
    for (int query = skipped * group; query < tokens * group; query += most) {
      for (int kv_head = 0; kv_head < shape_.kv_heads; ++kv_head) {
        attention_tasks_.push_back({part.blocks, part.position, row, kv_head, query,
                                    std::min(most, tokens * group - query)});
      }
    }
    row += tokens;
  }
}

void CpuKernels::Attend(int layer) {
  const AttentionLayer shared = LayerOf(layer);
  // The last layer's attention feeds no KV, only logits, so it is needed only for the sampled rows.
  PlanAttention(layer == shape_.layers - 1);
  pool_.Run(static_cast<int>(attention_tasks_.size()), [&](int task, int thread) {
    simd_.attend(shared, attention_tasks_[task], scratch(thread));
  });
}

void CpuKernels::KeepSampledRows() {
  int end = 0;
  rows_ = 0;
  for (const SlicePart& part : parts_) {
    end += static_cast<int>(part.tokens.size());
    if (!part.samples) continue;
    if (end - 1 != rows_) {
      MoveRow(buffer(Activation::kResidual), end - 1, rows_);
      MoveRow(buffer(Activation::kAttended), end - 1, rows_);
    }
    ++rows_;
  }
}

}  // namespace rekindle::cpu
