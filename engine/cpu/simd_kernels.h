// The single-threaded tasks that are compiled once for each SIMD target. In none of them does a
// result depend on which other rows or columns are in the same task.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "engine/cpu/cpu_weight.h"
#include "engine/cpu/epilogue.h"
#include "engine/cpu/layout.h"
#include "engine/cpu/page_pool.h"
#include "engine/program/ops.h"

namespace rekindle::cpu {

// A product is summed in runs of at most this many inputs, so that the rows in use stay in the L2
// cache. Each run continues the sums of the one before, so this does not change the result.
inline constexpr int kMaxDepthRun = 2048;
inline constexpr int kMaxTaskRows = 8 * kTileRows;
inline constexpr int kMaxTaskColumns = 256;
inline constexpr size_t kMatMulScratchFloats = size_t{kMaxTaskRows} * kMaxTaskColumns;

// Computes a range of rows and columns of in * matrix, and applies the epilogue.
struct MatMulTask {
  Rows in;  // It must be tiled.
  const FloatMatrix* matrix = nullptr;
  int expert = 0;
  Epilogue epilogue;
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
  BlockPages blocks;
  int position = 0;  // The position of the slice's first token.
  int row = 0;       // That token's row in the activations.
  int kv_head = 0;
  int first_query = 0;
  int queries = 0;  // At most kMaxTaskRows.
};

// What one layer's attention tasks share.
struct AttentionLayer {
  KvLayer kv;
  float scale = 1;
  const float* sinks = nullptr;
  Rows qkv;
  Rows attended;
};

constexpr size_t AttentionScratchFloats(int head_size) {
  const size_t per_query = 2 * RoundUp(head_size, kColumnMultiple) + kChunkColumns + 1;
  return kMaxTaskRows * per_query + size_t{kTileRows} * kSpanTokens;
}

// In the operands below, a vector that an operation lacks is null, as is the data of a value that
// it lacks. Vectors and rows are padded with zeros to kColumnMultiple.

struct RopeLayer {
  const op::Rope& op;
  KvLayer kv;
  Rows qkv;
  Rows rotations;  // For each token, `pairs` cosines and then as many sines.
  int pairs = 0;
  const float* query_scale = nullptr;
  const float* key_scale = nullptr;
};

// A term of a sum. If it has a norm, it stands for RMSNorm(rows) * norm.
struct Term {
  Rows rows;
  const float* norm = nullptr;
};

struct NormTask {
  const op::Norm& op;
  int width = 0;
  Rows residual;
  Term addend;
  float sum_scale = 1;
  const float* scale = nullptr;
  Rows out;  // It must be tiled.
};

struct SumTask {
  int width = 0;
  Term first;
  Term second;
  float epsilon = 0;
  Rows out;
};

struct GatedNormTask {
  const op::GatedNorm& op;
  int width = 0;
  Rows in;
  Rows gate;
  std::span<const float> scale;  // It is repeated to fill the width.
  Rows out;                      // It must be tiled.
};

struct RouteTask {
  const op::Route& op;
  int experts = 0;
  Rows scores;
  const float* sigmoid_bias = nullptr;
  const float* expert_scales = nullptr;
  Rows out;
};

struct ConvLayer {
  StateGroup shape;
  Rows in;
  const float* taps = nullptr;  // [tap][channel]
  const float* bias = nullptr;
  Rows out;
};

// The operands of op::DeltaRule or of op::StateSpace.
struct RecurrentLayer {
  StateGroup shape;
  Rows queries;
  Rows keys;
  Rows values;
  Rows steps;  // For each head, what is added to its `step_bias`.
  const float* log_rates = nullptr;
  const float* step_bias = nullptr;
  Rows strengths{};             // Only the delta rule has these, which it calls b.
  const float* skip = nullptr;  // Only the state space has this and the limits.
  float least_step = 0;
  float greatest_step = 0;
  Rows out;
};

// Takes some columns of a state through consecutive tokens of one sequence. For a convolution, the
// columns are channels within one piece, and `state` points at the first one's oldest input. For a
// recurrence they count within a head's values, and `state` is that head's piece.
struct StateTask {
  float* state = nullptr;
  int first_row = 0;
  int rows = 0;
  int first_column = 0;  // A multiple of kChunkColumns, as is `columns`.
  int columns = 0;
};

// A few columns of a state stay in the L1 cache for a run of this many tokens.
inline constexpr int kStateRunTokens = 32;

constexpr size_t RecurrenceScratchFloats(const StateGroup& shape) {
  return size_t{kStateRunTokens} * (2 * shape.key_size + shape.value_size);
}

struct ScaledRow {
  const float* values;
  float scale;
};

// The entry points of one SIMD target. `scratch` belongs to the calling thread, and is aligned to a
// cache line.
struct SimdKernels {
  std::string_view name;
  int panel_columns;
  bool (*trims_bf16)();  // Whether BF16 matrices are best kept as in trimmed_bf16.h.
  void (*mat_mul)(const MatMulTask& task, float* scratch);
  void (*attend)(const AttentionLayer& layer, const AttentionTask& task, float* scratch);
  // Applies op::Rope to the token at `position` of the sequence that has `blocks`.
  void (*rotate_and_store)(const RopeLayer& layer, int row, const BlockPages& blocks, int position);
  void (*convolve)(const ConvLayer& layer, const StateTask& task);
  void (*recur)(const RecurrentLayer& layer, int head, const StateTask& task, float* scratch);
  void (*add_and_norm)(const NormTask& task, int row);
  void (*add_terms)(const SumTask& task, int row);
  void (*gate_and_norm)(const GatedNormTask& task, int row);
  // Multiplies a row of a tiled matrix by the sigmoids of `gate`.
  void (*apply_gate)(const float* gate, int width, float* row);
  void (*route)(const RouteTask& task, int row);
  // Returns the sigmoid of the dot product of `weights` and a row of a tiled matrix.
  float (*sigmoid_of_dot)(const float* weights, const float* row, int width);
  // out = start + the terms, which are added in their order. `start` may be `out`, or null for
  // zeros. `width` is a multiple of kColumnMultiple.
  void (*add_rows)(const float* start, std::span<const ScaledRow> terms, int width, float* out);
};

// Returns the targets that this machine can run, widest first. There is always at least one.
std::vector<SimdKernels> SupportedSimd();

}  // namespace rekindle::cpu
