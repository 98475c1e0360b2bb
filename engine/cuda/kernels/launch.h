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
  int first_chunk = 0;  // For a prefill: the chunks of the prefills before it.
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

// Returns whether a GPU runs the kernels in hopper_*.cu. Later GPUs lack their instructions.
constexpr bool IsHopper(int compute_capability) { return compute_capability == 90; }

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
