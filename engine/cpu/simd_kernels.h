// The single-threaded tasks that are compiled once for each SIMD target. In none of them does a
// result depend on which other rows or columns are in the same task.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "engine/cpu/cpu_weight.h"
#include "engine/cpu/layout.h"
#include "engine/program/ops.h"

namespace rekindle::cpu {

// A product is summed in runs of at most this many inputs, so that the rows in use stay in the L2
// cache. Each run continues the sums of the one before, so this does not change the result.
inline constexpr int kMaxDepthRun = 2048;
inline constexpr int kMaxTaskRows = 8 * kTileRows;
inline constexpr int kMaxTaskColumns = 256;
inline constexpr size_t kMatMulScratchFloats = size_t{kMaxTaskRows} * kMaxTaskColumns;

// Computes a range of rows and columns of (in * matrix) * scale + bias, or of the gated product.
struct MatMulTask {
  Rows in;  // It must be tiled.
  const FloatMatrix* matrix = nullptr;
  int expert = 0;
  const float* bias = nullptr;
  float scale = 1;
  Rows out;
  int first_row = 0;  // A multiple of kTileRows.
  int rows = 0;
  int first_column = 0;  // A multiple of kColumnMultiple, as is `columns`.
  int columns = 0;
};

// Softmax processes a span of this many keys at a time, counted from position 0. A span's scores
// for one tile of queries fill 12 KiB of the L1 cache.
inline constexpr int kSpanTokens = 4 * kBlockTokens;

// Computes attention for consecutive queries of one slice on one KV head. The query heads that
// share a KV head form a group. Query i of a slice is head i % group of its token i / group, so a
// group's heads share every read of the KV.
struct AttentionTask {
  const BlockId* blocks = nullptr;
  int position = 0;  // The position of the slice's first token.
  int row = 0;       // That token's row in the activations.
  int kv_head = 0;
  int first_query = 0;
  int queries = 0;  // At most kMaxTaskRows.
};

// One layer's part of the KV pool.
struct KvLayer {
  const KvGroup& layout;
  const KvPool& kv;
  int layer = 0;
};

// What one layer's attention tasks share.
struct AttentionLayer : KvLayer {
  float scale = 1;
  Rows qkv;
  Rows attended;
};

constexpr size_t AttentionScratchFloats(int head_size) {
  const size_t per_query = 2 * RoundUp(head_size, kColumnMultiple) + kChunkColumns + 1;
  return kMaxTaskRows * per_query + size_t{kTileRows} * kSpanTokens;
}

// One token's part of op::Rope.
struct RotateTask {
  float* qkv = nullptr;
  const float* rotations = nullptr;  // [head_size / 2] cosines, then as many sines.
  const float* query_scale = nullptr;
  const float* key_scale = nullptr;
  float epsilon = 0;
  BlockId block = 0;
  int slot = 0;  // The token's place in `block`.
};

// The operands of op::Norm. Their rows are padded with zeros.
struct NormTask {
  Rows residual;
  Rows addend;  // Its data is null if there is none.
  float addend_scale = 1;
  int width = 0;
  const float* scale = nullptr;
  float epsilon = 0;
  Rows out;  // It must be tiled.
};

struct ScaledRow {
  const float* values;
  float scale;
};

// The entry points of one SIMD target. `scratch` belongs to the calling thread, and is aligned to a
// cache line.
struct SimdKernels {
  std::string_view name;
  int panel_columns;
  void (*mat_mul)(const MatMulTask& task, float* scratch);
  void (*attend)(const AttentionLayer& layer, const AttentionTask& task, float* scratch);
  void (*rotate_and_store)(const KvLayer& layer, const RotateTask& task);
  void (*add_and_norm)(const NormTask& task, int row);
  // Routes one token. `scores` is padded to kColumnMultiple.
  void (*route)(const op::Route& op, const float* scores, int experts, float* routing);
  // out = start + the terms, which are added in their order. `start` may be `out`, or null for
  // zeros. `width` is a multiple of kColumnMultiple.
  void (*add_rows)(const float* start, std::span<const ScaledRow> terms, int width, float* out);
};

// Returns the targets that this machine can run, widest first. There is always at least one.
std::vector<SimdKernels> SupportedSimd();

}  // namespace rekindle::cpu
