// What the kernels of recurrent layers share: a slice's pieces, a token's gates, and the part of a
// head's state that one warp holds.
#pragma once

#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/recurrent/recurrent_launch.h"

namespace rekindle::cuda {

// Returns a piece of the state whose pages start at `table`, or null if that is negative.
template <typename T>
__device__ __forceinline__ T* PieceOf(const StatePieces& state, int table, int piece) {
  if (table < 0) return nullptr;
  piece += state.first_piece;
  const int page = state.tables[table + piece / state.pieces_per_page];
  return reinterpret_cast<T*>(state.pool + page * state.page_bytes +
                              int64_t{piece % state.pieces_per_page} * state.piece_bytes);
}

// These unpack a pair of BF16 numbers.
__device__ __forceinline__ float LowOf(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ __forceinline__ float HighOf(uint32_t pair) {
  return __uint_as_float(pair & 0xffff0000u);
}

// Returns the factor that op::DeltaRule's unit() gives a vector with this sum of squares.
__device__ __forceinline__ float UnitFactor(float squares) { return rsqrtf(squares + 1e-6f); }

// A default value is that of a token which leaves the state as it is.
struct TokenGates {
  float log2_decay = 0;
  float strength = 0;  // How much of the value is written: sigmoid(b), or the step d.
};

// A decay this strong already leaves nothing. Without a floor, the sum of a chunk's logarithms
// could grow so large that later tokens' weak decays were lost in its rounding.
inline constexpr float kLeastLog2Decay = -64;

// It takes the precise functions, because a head with a long memory has very small steps.
__device__ __forceinline__ float Softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

template <Rule kRule>
__device__ __forceinline__ TokenGates GatesOf(const RuleArgs& args, int token, int head) {
  const int64_t at = int64_t{token} * args.gate_stride + head;
  float step;
  float strength;
  if constexpr (kRule == Rule::kDelta) {
    step = Softplus(args.gates[at + args.heads] + args.step_bias[head]);
    strength = __fdividef(1, 1 + Exp2(-kLog2E * args.gates[at]));
  } else {
    step = Softplus(LowOf(args.steps[at]) + args.step_bias[head]);
    strength = step = fminf(fmaxf(step, args.least_step), args.greatest_step);
  }
  return {fmaxf(-kLog2E * expf(args.log_rates[head]) * step, kLeastLog2Decay), strength};
}

// The state of a band: 16 of a head's values, for all keys. The values of a head never mix, so a
// warp can take a band by itself.
//
// The warp holds the band transposed, as the sums of an mma whose columns are keys. Lane 4g + t has
// values 2g and 2g + 1 as its two rows, so that they are adjacent in memory. So `at[i]` has keys
// 8i + 2t and 8i + 2t + 1 of the first value, and then those of the second.
struct StateBand {
  static constexpr int kValues = 16;
  static constexpr int kFragments = kMostKeySize / 8;

  // Returns the first of this lane's two values, among those of all heads.
  __device__ __forceinline__ static int FirstValue(const RuleArgs& args, int head, int band) {
    return head * args.value_size + band * kValues + Lane() / 4 * 2;
  }

  // Returns this lane's start in a state, or null if `table` is negative.
  __device__ __forceinline__ static float4* Find(const RuleArgs& args, int table, int head,
                                                 int band) {
    float4* piece = PieceOf<float4>(args.state, table, head);
    return piece == nullptr ? nullptr : piece + band * (args.key_size / 8) * kWarpLanes + Lane();
  }

  // A null `from` gives zeros.
  __device__ __forceinline__ void Load(const float4* from, int key_size) {
    if (from == nullptr) key_size = 0;
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      float4 loaded = {};
      if (8 * i < key_size) loaded = from[i * kWarpLanes];
      at[i][0] = loaded.x;
      at[i][1] = loaded.y;
      at[i][2] = loaded.z;
      at[i][3] = loaded.w;
    }
  }

  __device__ __forceinline__ void Store(float4* to, int key_size) const {
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      StoreIf(8 * i < key_size, to + i * kWarpLanes,
              float4{at[i][0], at[i][1], at[i][2], at[i][3]});
    }
  }

  float at[kFragments][4];
};

// Returns where a head's key, or its query, starts among those of all heads.
__device__ __forceinline__ int KeyColumn(const RuleArgs& args, int head) {
  return head / (args.heads / args.key_heads) * args.key_size;
}

}  // namespace rekindle::cuda
