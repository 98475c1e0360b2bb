// Declares the kernels for host code. Each Launch function queues one kernel and returns the
// launch's error. Counts must be positive. Buffers must be 16-byte aligned, with widths that are
// multiples of 8.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "core/token.h"

namespace rekindle::cuda {

using Bf16 = uint16_t;

constexpr int CeilDiv(int value, int divisor) { return (value + divisor - 1) / divisor; }

// One token of a step. A default row is padding, which writes no KV.
struct TokenRow {
  Token token = 0;  // If it is negative, ~token indexes the tokens that the last step sampled.
  int position = 0;
  int block = -1;        // The full group's page, or 0 if the model lacks that group.
  int window_entry = 0;  // Where its block's pages of the window group start in `tables`.
};

// One slice of a step, as the kernels of recurrent layers see it. A default value is padding.
struct StateSlice {
  int first_token = 0;  // The index of its first token among the step's tokens.
  int tokens = 0;
  // Where Slice::state_from and Slice::state_to start in `tables`. `from` is -1 at position 0, and
  // equals `to` if the state is updated in place.
  int from = -1;
  int to = 0;
};

// One layer of the KV pool. The kernels named Compact read it as 8-bit pages; see compact_kv.cuh.
struct KvLayer {
  Bf16* data;  // The layer's part of block 0: [keys, values][kv_heads][kBlockTokens][head_size].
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
  float scale;
};
cudaError_t LaunchEmbed(const EmbedArgs& args, int rows, cudaStream_t stream);

// This and the next two follow op::Norm, op::Sum and op::SigmoidGate. What they lack is null.
struct NormArgs {
  float* residual;
  const Bf16* addend;
  const Bf16* addend_norm;
  const float* sum_scale;
  const Bf16* scale;
  Bf16* normed;
  int hidden;
  float epsilon;
  float addend_scale;
  float scale_offset;
};
cudaError_t LaunchNorm(const NormArgs& args, int rows, cudaStream_t stream);

struct SumTermsArgs {
  const Bf16* first;
  const Bf16* first_norm;
  const Bf16* second;
  const Bf16* second_norm;
  Bf16* out;
  int width;
  float epsilon;
};
cudaError_t LaunchSumTerms(const SumTermsArgs& args, int rows, cudaStream_t stream);

struct SigmoidGateArgs {
  const Bf16* gate;
  Bf16* value;
  int width;
};
cudaError_t LaunchSigmoidGate(const SigmoidGateArgs& args, int rows, cudaStream_t stream);

struct SwiGluArgs {
  const Bf16* gate_up;  // [rows][gate, up][width]
  Bf16* gated;
  int width;
};
cudaError_t LaunchSwiGlu(const SwiGluArgs& args, int rows, cudaStream_t stream);

// Returns whether a GPU runs the kernels in hopper_*.cu. Later GPUs lack their instructions.
constexpr bool IsHopper(int compute_capability) { return compute_capability == 90; }

// On Hopper, one kernel computes the gate and up products and SwiGLU. A pair of thread blocks takes
// one tile of tokens and columns at a time.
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
cudaError_t PrepareFusedSwiGlu();  // Call it once for each GPU, before the first launch.
cudaError_t LaunchFusedSwiGlu(const FusedSwiGluArgs& args, cudaStream_t stream);

// RoPE rotates the queries in place, and stores the rotated keys and the values in the KV pool.
struct RopeArgs {
  const TokenRow* rows;
  Bf16* qkv;
  const float* frequencies;
  // The weights of the per-head norms. Both scales are null if the model has none.
  const Bf16* query_scale;
  const Bf16* key_scale;
  float epsilon;
  KvLayer kv;
};
cudaError_t LaunchRope(const RopeArgs& args, int rows, cudaStream_t stream);
cudaError_t LaunchCompactRope(const RopeArgs& args, int rows, cudaStream_t stream);

// Copies row `indices[i]` of `from` to row i of `to`.
struct GatherArgs {
  const int* indices;
  const void* from;
  void* to;
  int row_bytes;
};
cudaError_t LaunchGather(const GatherArgs& args, int rows, cudaStream_t stream);

// Either side of a copy may be pinned host memory. Unlike cudaMemcpyAsync, the kernel needs no copy
// engine, so it never waits behind transfers of KV blocks.
struct CopyArgs {
  const void* from;
  void* to;
  int64_t size_bytes;  // A multiple of 16.
};
cudaError_t LaunchCopy(const CopyArgs& args, cudaStream_t stream);

// Reads `from` to measure the memory's rate. It writes at most 4 bytes of `to`.
cudaError_t LaunchRead(const CopyArgs& args, cudaStream_t stream);

// With grouped-query attention, `group` query heads share each KV head. The kernels see a slice as
// query rows: row r is token r / group, in head r % group of the group. A thread block takes one KV
// head, one tile of those rows and one range of KV blocks.
inline constexpr int kDecodeTileRows = 16;
inline constexpr int kPrefillTileRows = 128;
// This many thread blocks of each kernel fit the shared memory and registers of one multiprocessor
// of an A100 or an H100.
inline constexpr int kDecodeResidentBlocks = 3;
inline constexpr int kPrefillResidentBlocks = 2;
inline constexpr int kHopperResidentBlocks = 1;

// One tile of query rows and one range of KV blocks. A default value is padding.
struct AttentionWork {
  int first_token = 0;  // The index of the slice's first token among the step's tokens.
  int position = 0;     // That token's position in its sequence.
  int first_row = 0;
  int rows = 0;
  int table = 0;  // Where the slice's blocks start in `tables`.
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

struct AttentionArgs {
  const Bf16* qkv;
  Bf16* attended;
  const int* tables;
  float* partials;          // [partial row][kv_heads][head_size], normalised within the range
  float* partial_log_sums;  // [partial row][kv_heads]: log2 of the range's softmax denominator
  float log2_scale;         // log2(e) times the factor of the scores, which must be positive
  KvLayer kv;
};

// Call these once for each GPU before the first launch, to allow over 48 KiB of shared memory.
cudaError_t PrepareDecodeAttention();
cudaError_t PreparePrefillAttention();
cudaError_t PrepareHopperPrefillAttention();
cudaError_t PrepareCompactDecodeAttention();
cudaError_t PrepareCompactPrefillAttention();

// The decode kernels take slices of one token, and the prefill kernels take longer ones.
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

// These two are SampleSpec and LogitEdit of engine/step.h, with offsets in place of vectors.
struct PackedSampleSpec {
  float temperature = 0;
  float min_p = 0;
  int top_k = 0;
  float top_p = 1;
  float uniform = 0;
  int top_logprobs = -1;  // A negative value asks for no log-probability at all.
  int first_edit = 0;
  int edits = 0;
  int first_mask_word = -1;  // A negative value allows every token.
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
  float* edited;        // Scratch space of the same shape.
  int vocab;
  int stride;
  Token* sampled_tokens;
  PackedSampleResult* results;
};
cudaError_t LaunchSample(const SampleArgs& args, int rows, cudaStream_t stream);

}  // namespace rekindle::cuda
