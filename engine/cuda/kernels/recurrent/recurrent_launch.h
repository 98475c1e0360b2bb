// Declares the kernels of recurrent layers, under the same rules as launch.h.
//
// A slice of one token is a decode. A longer one is a prefill, and is cut into chunks from its
// first token on, wherever in its sequence that lies.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "engine/cuda/kernels/launch.h"

namespace rekindle::cuda {

inline constexpr int kChunkTokens = 64;
// Smaller keys are padded with zeros to this size, in registers and in shared memory.
inline constexpr int kMostKeySize = 128;
inline constexpr int kMostTaps = 8;

// Returns the most chunks that the prefills of a step can have.
constexpr int MostChunks(int tokens, int slices) {
  const int prefills = slices < tokens / 2 ? slices : tokens / 2;
  return (tokens + prefills * (kChunkTokens - 1)) / kChunkTokens;
}

// Where some consecutive pieces of every slice's state lie; see StateGroup in kv_layout.h.
struct StatePieces {
  char* pool;
  const int* tables;
  int64_t page_bytes;
  int piece_bytes;
  int pieces_per_page;
  int first_piece;
};

// A step's slices. A prefill has an entry in `chunks` for each of its chunks.
struct StateWork {
  const StateSlice* decodes;
  const StateSlice* prefills;
  const StateSlice* chunks;
  int decode_count;
  int prefill_count;
  int chunk_count;
};

// Computes op::Conv. A piece holds its channels' latest inputs as [taps - 1][channels], with the
// oldest first. They are BF16, as the inputs are, which halves a decode's traffic and loses
// nothing. In a new page, the rest of the piece is zeroed, so that no other request's bytes get
// stored.
struct ConvArgs {
  StatePieces state;
  StateWork work;
  const Bf16* in;  // [tokens][in_stride]
  Bf16* out;       // [tokens][channels]
  const float* weights;
  const float* bias;  // It may be null.
  int in_stride;
  int channels;
  int piece_channels;
  int taps;
};
cudaError_t LaunchDecodeConv(const ConvArgs& args, cudaStream_t stream);
cudaError_t LaunchPrefillConv(const ConvArgs& args, cudaStream_t stream);

// The numbers by which the scan scales each token of a chunk; see chunk_scan.cuh.
struct alignas(16) ChunkFactors {
  float value[kChunkTokens];
  float recall[kChunkTokens];
  float query[kChunkTokens];
  float write[kChunkTokens];
  float decay;
};

// What the scan needs of one chunk and one head, and can be computed without the state. Each matrix
// is lower triangular and has a row and a column for each token. It is stored as the ten squares of
// 16 x 16 that are not zero, row by row, and a square is [register][lane] of an mma's left operand.
struct ChunkRecord {
  uint32_t scores[10][4][32];
  uint32_t solver[10][4][32];  // Only for the delta rule.
  ChunkFactors factors;
};

enum class Rule { kDelta, kStateSpace };

// Computes op::DeltaRule or op::StateSpace. A head's piece holds its state as
// [16 values][8 keys][lane] of float4, which is how the lanes of a warp hold sums of an mma; see
// state.cuh.
struct RuleArgs {
  Rule rule;
  StatePieces state;
  StateWork work;
  // These three point to the first token's first head, and have `stride` elements for each token.
  const Bf16* queries;
  const Bf16* keys;
  const Bf16* values;
  int stride;
  Bf16* out;  // [tokens][heads][value_size]
  int heads;
  int key_heads;
  int key_size;
  int value_size;
  const float* log_rates;
  const float* step_bias;
  ChunkRecord* records;  // Scratch space for [chunks][heads].

  int gate_stride = 0;           // The elements of `gates`, or of `steps`, for each token.
  const float* gates = nullptr;  // Only for kDelta. The rest is only for kStateSpace.
  const Bf16* steps = nullptr;
  const float* skip = nullptr;
  float least_step = 0;
  float greatest_step = 0;
};
cudaError_t LaunchDecodeRule(const RuleArgs& args, cudaStream_t stream);
// A step's prefills take two kernels: LaunchRecordChunks(), and then one of the scans.
cudaError_t LaunchRecordChunks(const RuleArgs& args, cudaStream_t stream);
cudaError_t LaunchWarpScan(const RuleArgs& args, cudaStream_t stream);
cudaError_t LaunchHopperScan(const RuleArgs& args, cudaStream_t stream);
// Call these once for each GPU, before the first launch.
cudaError_t PrepareWarpScan();
cudaError_t PrepareHopperScan();

// Computes op::GatedNorm.
struct GatedNormArgs {
  const Bf16* in;    // [rows][width]
  const Bf16* gate;  // [rows][gate_stride]
  const float* scale;
  Bf16* out;
  int width;
  int gate_stride;
  int run_columns;
  int scale_size;  // `width` or `run_columns`.
  float epsilon;
  bool gates_first;
};
cudaError_t LaunchGatedNorm(const GatedNormArgs& args, int rows, cudaStream_t stream);

}  // namespace rekindle::cuda
