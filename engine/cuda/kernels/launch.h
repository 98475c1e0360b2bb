// The kernels, as the host sees them. Each call queues one kernel and returns its launch's error.
// Counts are positive. Buffers are 16-byte aligned, and their widths are multiples of 8.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "core/token.h"

namespace rekindle::cuda {

using Bf16 = uint16_t;

constexpr int CeilDiv(int value, int divisor) { return (value + divisor - 1) / divisor; }

// One token of a step. The default is padding, which writes no KV.
struct TokenRow {
  Token token = 0;  // If negative, ~token indexes the previous step's draws.
  int position = 0;
  int block = -1;
};

// One layer of the KV pool. The kernels named Compact find 8-bit pages in it; see compact_kv.cuh.
struct KvLayer {
  Bf16* data;  // Of block 0: [keys, values][kv_heads][kBlockTokens][head_size]
  int64_t block_stride;
  int heads;
  int kv_heads;
  int head_size;  // 64 or 128.
};

struct EmbedArgs {
  const TokenRow* rows;
  const Token* sampled_tokens;
  const Bf16* table;
  float* residual;
  int hidden;
};
cudaError_t LaunchEmbed(const EmbedArgs& args, int rows, cudaStream_t stream);

struct NormArgs {
  float* residual;
  const Bf16* addend;  // If not null, it is added to `residual` first.
  const Bf16* scale;
  Bf16* normed;
  int hidden;
  float epsilon;
};
cudaError_t LaunchNorm(const NormArgs& args, int rows, cudaStream_t stream);

struct SwiGluArgs {
  const Bf16* gate_up;  // [rows][gate, up][width]
  Bf16* gated;
  int width;
};
cudaError_t LaunchSwiGlu(const SwiGluArgs& args, int rows, cudaStream_t stream);

// Whether a GPU runs the kernels in hopper_*.cu, which later ones cannot.
constexpr bool IsHopper(int compute_capability) { return compute_capability == 90; }

// SwiGLU with its product, on Hopper. A pair of thread blocks takes a tile at a time.
inline constexpr int kFusedTileTokens = 256;
inline constexpr int kFusedTileColumns[] = {128, 112};
struct FusedSwiGluArgs {
  const Bf16* normed;
  const Bf16* weights;  // [gate, up][width][hidden]
  Bf16* gated;
  int tokens;
  int hidden;
  int width;
  int tile_columns;
  int pairs;
};
cudaError_t PrepareFusedSwiGlu();  // Once for each GPU, before the first launch.
cudaError_t LaunchFusedSwiGlu(const FusedSwiGluArgs& args, cudaStream_t stream);

// Rotates the queries in place, and stores rotated keys and values.
struct RopeArgs {
  const TokenRow* rows;
  Bf16* qkv;
  const float* frequencies;
  const Bf16* query_scale;  // Both or neither may be null.
  const Bf16* key_scale;
  float epsilon;
  KvLayer kv;
};
cudaError_t LaunchRope(const RopeArgs& args, int rows, cudaStream_t stream);
cudaError_t LaunchCompactRope(const RopeArgs& args, int rows, cudaStream_t stream);

// Row i of `to` is row `indices[i]` of `from`.
struct GatherArgs {
  const int* indices;
  const void* from;
  void* to;
  int row_bytes;
};
cudaError_t LaunchGather(const GatherArgs& args, int rows, cudaStream_t stream);

// Either side may be pinned host memory. Unlike cudaMemcpyAsync it needs no copy engine, so it
// never queues behind KV blocks that are on the move.
struct CopyArgs {
  const void* from;
  void* to;
  int64_t size_bytes;  // A multiple of 16.
};
cudaError_t LaunchCopy(const CopyArgs& args, cudaStream_t stream);

// Only reads `from`, for measuring; it writes 4 bytes of `to` or none.
cudaError_t LaunchRead(const CopyArgs& args, cudaStream_t stream);

// Attention sees a slice as query rows: row r is token r / group, in head r % group of the group
// that shares a KV head. A thread block takes a tile of those rows and a range of KV blocks.
inline constexpr int kDecodeTileRows = 16;
inline constexpr int kPrefillTileRows = 128;
// The thread blocks that fit one multiprocessor of an A100 or an H100, by shared memory and
// registers.
inline constexpr int kDecodeResidentBlocks = 3;
inline constexpr int kPrefillResidentBlocks = 2;
inline constexpr int kHopperResidentBlocks = 1;

// The default is padding.
struct AttentionWork {
  int first_token = 0;  // The slice's first, among the step's tokens.
  int position = 0;     // Of that token.
  int first_row = 0;
  int rows = 0;
  int table = 0;  // Where the slice's blocks start in `tables`.
  int first_block = 0;
  int end_block = 0;
  int partial = -1;  // If the range is one of several, the first partial row that it fills.
};

// A query row whose ranges are to be merged. The default is padding.
struct MergeWork {
  int token = 0;
  int head_in_group = 0;
  int partial = 0;  // Range i is in partial row `partial + i * stride`.
  int stride = 0;
  int ranges = 0;
};

struct AttentionArgs {
  const Bf16* qkv;
  Bf16* attended;
  const int* tables;
  float* partials;          // [partial row][kv_heads][head_size], normalised within the range
  float* partial_log_sums;  // [partial row][kv_heads]: log2 of the range's softmax denominator
  float log2_scale;         // log2(e) / sqrt(head_size)
  KvLayer kv;
};

// Once for each GPU, before their first launch: they need over 48 KiB of shared memory.
cudaError_t PrepareDecodeAttention();
cudaError_t PreparePrefillAttention();
cudaError_t PrepareHopperPrefillAttention();
cudaError_t PrepareCompactDecodeAttention();
cudaError_t PrepareCompactPrefillAttention();

// For slices of one token.
cudaError_t LaunchDecodeAttention(const AttentionArgs& args, const AttentionWork* work, int count,
                                  cudaStream_t stream);
cudaError_t LaunchCompactDecodeAttention(const AttentionArgs& args, const AttentionWork* work,
                                         int count, cudaStream_t stream);
cudaError_t LaunchPrefillAttention(const AttentionArgs& args, const AttentionWork* work, int count,
                                   cudaStream_t stream);
cudaError_t LaunchHopperPrefillAttention(const AttentionArgs& args, const AttentionWork* work,
                                         int count, cudaStream_t stream);
cudaError_t LaunchCompactPrefillAttention(const AttentionArgs& args, const AttentionWork* work,
                                          int count, cudaStream_t stream);
cudaError_t LaunchMergeAttention(const AttentionArgs& args, const MergeWork* work, int count,
                                 cudaStream_t stream);

// `Draw` and `LogitEdit` of engine/step.h, without pointers.
struct PackedSampleSpec {
  float temperature = 0;
  float min_p = 0;
  int top_k = 0;
  float top_p = 1;
  float uniform = 0;
  int top_logprobs = -1;  // Negative asks for no log-probability at all.
  int first_edit = 0;
  int edits = 0;
  int first_mask_word = -1;  // Negative allows every token.
};

struct PackedLogitEdit {
  Token token;
  float repetition_penalty;
  float add;
};

inline constexpr int kTopLogprobsRoom = 20;
inline constexpr float kLowestLogprob = -9999;

struct PackedSampleResult {
  Token token;
  float logprob;
  Token top_tokens[kTopLogprobsRoom];
  float top_logprobs[kTopLogprobsRoom];
};

struct SampleArgs {
  const PackedSampleSpec* samples;
  const PackedLogitEdit* edits;
  const uint32_t* masks;
  const float* logits;  // [rows][stride]
  float* edited;        // Scratch of the same shape.
  int vocab;
  int stride;
  Token* sampled_tokens;
  PackedSampleResult* results;
};
cudaError_t LaunchSample(const SampleArgs& args, int rows, cudaStream_t stream);

}  // namespace rekindle::cuda
