// The single-threaded pieces of work that are compiled once per SIMD target. None lets a result
// depend on which other rows or columns share its task.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "engine/cpu/layout.h"
#include "engine/cpu/packed_weights.h"

namespace rekindle::cpu {

// A product is summed in runs of at most this depth, so that the rows in use stay in the L2 cache.
// Each run continues the sums of the one before, so this does not change the result.
inline constexpr int kMaxDepthRun = 2048;
inline constexpr int kMaxTaskRows = 8 * kTileRows;
inline constexpr int kMaxTaskColumns = 256;
inline constexpr size_t kMatMulScratchFloats = size_t{kMaxTaskRows} * kMaxTaskColumns;

// A rectangle of in * matrix.
struct MatMulTask {
  Rows in;  // Tiled.
  const PackedMatrix* matrix = nullptr;
  const float* bias = nullptr;
  bool gated = false;  // The matrix is gate and up, and `out` has half its columns.
  Rows out;
  int first_row = 0;  // A multiple of kTileRows.
  int rows = 0;
  int first_column = 0;  // A multiple of kColumnMultiple, as is `columns`.
  int columns = 0;
};

// Softmax takes in this many keys at a time, counted from position 0. Their scores for one tile of
// queries fill 12 KiB of the L1 cache.
inline constexpr int kSpanTokens = 4 * kBlockTokens;

// Consecutive queries of one slice on one KV head. Query i of a slice is head i % group of its
// token i / group, so a group's heads share every read of the KV.
struct AttentionTask {
  const BlockId* blocks = nullptr;
  int position = 0;  // Of the slice's first token.
  int row = 0;       // Of the same.
  int kv_head = 0;
  int first_query = 0;
  int queries = 0;  // At most kMaxTaskRows.
};

// What one layer's attention tasks share.
struct AttentionLayer {
  const ModelShape& shape;
  const KvPool& kv;
  int layer = 0;
  Rows qkv;
  Rows attended;
};

constexpr size_t AttentionScratchFloats(int head_size) {
  const size_t per_query = 2 * RoundUp(head_size, kColumnMultiple) + kChunkColumns + 1;
  return kMaxTaskRows * per_query + size_t{kTileRows} * kSpanTokens;
}

// One token's part of Kernels::RotateAndStoreKv().
struct RotateTask {
  float* qkv = nullptr;
  const float* turns = nullptr;  // [head_size / 2] cosines, then as many sines.
  const float* query_scale = nullptr;
  const float* key_scale = nullptr;
  BlockId block = 0;
  int slot = 0;  // The token's place in `block`.
};

// `scratch` is the calling thread's own, aligned to a cache line.
struct SimdKernels {
  std::string_view name;
  int panel_columns;
  void (*mat_mul)(const MatMulTask& task, float* scratch);
  void (*attend)(const AttentionLayer& layer, const AttentionTask& task, float* scratch);
  void (*rotate_and_store)(const AttentionLayer& layer, const RotateTask& task);
  // On one row, padded with zeros: residual += addend, unless that is null; then the norm.
  // `normed` is a row of a tiled matrix.
  void (*add_and_norm)(const ModelShape& shape, float* residual, const float* addend,
                       const float* scale, float* normed);
};

// Widest first. Never empty.
std::vector<SimdKernels> SupportedSimd();

}  // namespace rekindle::cpu
