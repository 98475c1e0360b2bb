// Declares the kernels that write and read KV for host code, with the conventions of launch.h.
#pragma once

#include <cstdint>

#include "engine/cuda/kernels/launch.h"

namespace rekindle::cuda {

// One layer of the KV pool. With 8-bit KV it is laid out as kv_pages.cuh says.
struct KvLayer {
  Bf16* data;  // The layer's part of page 0: [keys, values][kv_heads][kBlockTokens][head_size].
  int64_t block_stride;  // From one page to the next.
  int heads;
  int kv_heads;
  int head_size;  // 64, 128, 256 or 512.
};

// These follow op::Rope, which rotates the queries in place, and stores the keys and the values.
struct RopeArgs {
  const TokenRow* rows;
  // For a layer of the window group, a row's page is window_pages[TokenRow::window_entry].
  // Otherwise this is null.
  const int* window_pages;
  Bf16* qkv;
  int qkv_width;
  const float* frequencies;
  int frequency_count;
  // The weights of the per-head norms. Both scales are null if the model has none.
  const Bf16* query_scale;
  const Bf16* key_scale;
  float scale_offset;
  float epsilon;
  bool values_from_keys;
  bool normalizes_values;
  KvLayer kv;
};
cudaError_t LaunchRope(const RopeArgs& args, int rows, cudaStream_t stream);
cudaError_t LaunchCompactRope(const RopeArgs& args, int rows, cudaStream_t stream);

// With grouped-query attention, `group` query heads share each KV head. The kernels see a slice as
// query rows: row r is token r / group, in head r % group of the group. A thread block takes one KV
// head, one tile of those rows and one range of KV blocks, which this describes. A default value is
// padding.
struct AttentionWork {
  int first_token = 0;  // The index of the slice's first token among the step's tokens.
  int position = 0;     // That token's position in its sequence.
  int first_row = 0;
  int rows = 0;
  int table = 0;  // Block i of the sequence is in page tables[table + i * table_stride].
  int first_block = 0;
  int end_block = 0;
  // If the tile has several ranges, each leaves its results in "partial rows" for a merge. This is
  // the range's first partial row, or -1 if it is the tile's only range.
  int partial = -1;
};

// A query row whose results from several ranges are to be merged. A default value is padding.
struct MergeWork {
  int token = 0;
  int head_in_group = 0;
  int partial = 0;  // Range i is in partial row `partial + i * stride`.
  int stride = 0;
  int ranges = 0;
};

// A window that hides no key, and that can be subtracted from any position.
inline constexpr int kNoWindow = 1 << 30;

struct AttentionArgs {
  const Bf16* qkv;
  int qkv_width;
  Bf16* attended;
  const int* tables;
  int table_stride;         // It is 1 for a layer without a window.
  int window_tokens;        // At most kNoWindow.
  const float* sinks;       // One for each query head, or null.
  float* partials;          // [partial row][kv_heads][head_size], normalised within the range
  float* partial_log_sums;  // [partial row][kv_heads]: log2 of the range's softmax denominator
  float log2_scale;         // log2(e) times the factor of the scores, which must be positive
  KvLayer kv;
};

// An attention kernel as it is compiled for one head size, with or without a window.
struct AttentionKernel {
  int tile_rows;
  // This many thread blocks fit the shared memory and registers of one multiprocessor of an H100.
  int resident_blocks;
  // Call it once for each GPU before the first launch, to allow over 48 KiB of shared memory.
  cudaError_t (*prepare)();
  cudaError_t (*launch)(const AttentionArgs& args, const AttentionWork* work, int count,
                        cudaStream_t stream);
};

// The decode kernels take slices of one token, and the prefill kernels take longer ones. Those
// named Compact read 8-bit KV.
AttentionKernel DecodeKernel(int head_size, bool has_window);
AttentionKernel CompactDecodeKernel(int head_size, bool has_window);
AttentionKernel PrefillKernel(int head_size, bool has_window);
AttentionKernel CompactPrefillKernel(int head_size, bool has_window);
// These are only for sm_90. The first takes heads of 64 and 128, the second takes those of 256 and
// 512, and the third takes all four.
AttentionKernel HopperPrefillKernel(int head_size, bool has_window);
AttentionKernel HopperWidePrefillKernel(int head_size);
AttentionKernel HopperCompactPrefillKernel(int head_size);

cudaError_t LaunchMergeAttention(const AttentionArgs& args, const MergeWork* work, int count,
                                 cudaStream_t stream);

}  // namespace rekindle::cuda
