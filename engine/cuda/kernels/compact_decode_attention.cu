// Decode attention over 8-bit KV. It divides its work as decode_attention.cu does.
//
// The bytes are widened to BF16 only after ldmatrix has put them in registers. So shared memory
// holds twice as many pipeline stages, and as many bytes are in flight as with 16-bit KV. A key's
// scale multiplies its scores, and a value's scale multiplies its softmax weights.
#include "engine/cuda/kernels/compact_kv.cuh"
#include "engine/cuda/kernels/decode_warps.cuh"
#include "engine/cuda/kernels/launch.h"

namespace rekindle::cuda {
namespace {

// The scales lie after the tiles of all warps. Each stage has those of its keys, then its values.
constexpr int kScaleBytes = kWarpKeys * sizeof(Bf16);
constexpr int kMostStages = kWarpSharedBytes / (2 * kWarpKeys * 64);
constexpr int kSharedBytes = kDecodeSharedBytes + kAttentionWarps * kMostStages * 2 * kScaleBytes;

// A warp's keys or values in shared memory, with chunks permuted as in SwizzledTile. At head size
// 64, it takes two rows to span all banks.
template <int kHeadSize>
struct ByteTile {
  static constexpr int kBytes = kWarpKeys * kHeadSize;
  static constexpr int kChunks = kHeadSize / 16;

  // XORing the offset of chunk 0 or 1 with 32 * i gives the offset of the chunk 2 * i further
  // right.
  static __device__ __forceinline__ uint32_t Offset(int row, int chunk) {
    return row * kHeadSize + 16 * (chunk ^ (row * kChunks / 8 % kChunks));
  }

  // Starts loading this warp's part of `page`. Rows from `valid_rows` on are not read.
  static __device__ __forceinline__ void Load(uint32_t tile, uint32_t scales, const char* page,
                                              int valid_rows) {
#pragma unroll
    for (int i = 0; i < kBytes / 16 / kWarpLanes; ++i) {
      const int chunk = Lane() + i * kWarpLanes;
      CopyAsync(tile + Offset(chunk / kChunks, chunk % kChunks),
                page + Warp() * kBytes + 16 * chunk, chunk / kChunks < valid_rows);
    }
    if (Lane() < kScaleBytes / 16) {
      CopyAsync(scales + 16 * Lane(),
                page + kBlockTokens * kHeadSize + Warp() * kScaleBytes + 16 * Lane(), true);
    }
  }
};

// Returns the scales of this lane's two keys in a fragment of scores. Unused slots of a page may
// hold anything, so the scales are made finite: a weight of zero would not hide NaN.
__device__ __forceinline__ float2 ScalesOf(const char* scales, int fragment) {
  constexpr float kFinite = 3e38f;
  const uint32_t pair = reinterpret_cast<const uint32_t*>(scales)[4 * fragment + Lane() % 4];
  return {fminf(fabsf(__uint_as_float(pair << 16)), kFinite),
          fminf(fabsf(__uint_as_float(pair & 0xffff0000u)), kFinite)};
}

template <int kHeadSize>
struct ByteAttention : WarpAttention<kHeadSize, 1, kWarpKeys> {
  using Tile = ByteTile<kHeadSize>;

  __device__ __forceinline__ void ScoreBytes(uint32_t keys, const char* scales,
                                             const uint32_t (&queries)[kHeadSize / 16][4]) {
    this->ForEachScore([](float& score, int, int, int) { score = 0; });
    const uint32_t offset = Tile::Offset(Lane() % 16, Lane() / 16);
#pragma unroll
    for (int right = 0; right < kHeadSize / 32; ++right) {
      uint32_t bytes[4];
      LoadMatrices(bytes, keys + (offset ^ (32 * right)));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        MultiplyAdd(this->scores[0][i % 2], queries[2 * right + i / 2], WidenEven(bytes[i]),
                    WidenOdd(bytes[i]));
      }
    }
    ApplyScales(scales);
  }

  // Call it after Softmax(), which leaves the unpacked weights in `scores`.
  __device__ __forceinline__ void AccumulateBytes(uint32_t values, const char* scales) {
    ApplyScales(scales);
    uint32_t scaled[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float(&fragment)[4] = this->scores[0][i / 2];
      scaled[i] = PackBf16(fragment[2 * (i % 2)], fragment[2 * (i % 2) + 1]);
    }
    const uint32_t offset = Tile::Offset(Lane() % 16, Lane() / 16);
#pragma unroll
    for (int right = 0; right < kHeadSize / 32; ++right) {
      uint32_t bytes[4];
      LoadMatricesTransposed(bytes, values + (offset ^ (32 * right)));
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        MultiplyAdd(this->output[0][4 * right + i], scaled, WidenEven(bytes[i]),
                    WidenEven(bytes[i + 1]));
        MultiplyAdd(this->output[0][4 * right + i + 1], scaled, WidenOdd(bytes[i]),
                    WidenOdd(bytes[i + 1]));
      }
    }
  }

  __device__ __forceinline__ void ApplyScales(const char* scales) {
#pragma unroll
    for (int fragment = 0; fragment < 2; ++fragment) {
      const float2 pair = ScalesOf(scales, fragment);
#pragma unroll
      for (int i = 0; i < 4; ++i) this->scores[0][fragment][i] *= i % 2 == 0 ? pair.x : pair.y;
    }
  }
};

template <int kHeadSize>
__global__ void __launch_bounds__(kAttentionThreads, kDecodeResidentBlocks)
    CompactDecodeAttention(AttentionArgs args, const AttentionWork* all_work) {
  using Tile = ByteTile<kHeadSize>;
  constexpr int kStages = kWarpSharedBytes / (2 * Tile::kBytes);
  static_assert(kStages <= kMostStages && kWarpKeys == 16);
  AwaitPriorKernel();
  const QueryTile<kHeadSize> tile(args, all_work);
  const AttentionWork& work = tile.work;
  if (work.rows == 0) return;

  // Side 0 is the keys and side 1 the values, of the block at `index`.
  const auto slot_of = [&](int index, int side) {
    return 2 * (Warp() * kStages + index % kStages) + side;
  };
  const auto bytes_of = [&](int index, int side) {
    return SharedAddress() + slot_of(index, side) * Tile::kBytes;
  };
  const auto scales_of = [&](int index, int side) {
    return kDecodeSharedBytes + slot_of(index, side) * kScaleBytes;
  };
  // This commits a group even past the end, so that WaitForCopies() can count groups.
  const auto load = [&](int index, int block) {
    if (index < work.end_block) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        Tile::Load(bytes_of(index, side), SharedAddress() + scales_of(index, side),
                   CompactPage(args.kv, block, side * args.kv.kv_heads + tile.kv_head),
                   LastKeyOfWarp(work, index) + 1);
      }
    }
    CommitCopies();
  };

#pragma unroll
  for (int i = 0; i < kStages; ++i) load(work.first_block + i, tile.BlockAt(work.first_block + i));
  uint32_t queries[kHeadSize / 16][4];
  tile.LoadFragments(0, queries);

  ByteAttention<kHeadSize> attention;
  for (int index = work.first_block; index < work.end_block; ++index) {
    const int next_block = tile.BlockAt(index + kStages);
    WaitForCopies<kStages - 1>();
    __syncwarp();  // Each lane has waited only for its own copies.
    attention.ScoreBytes(bytes_of(index, 0), SharedMemory() + scales_of(index, 0), queries);
    attention.Mask([&](int) { return LastKeyOfWarp(work, index); });
    attention.Softmax(args.log2_scale);
    attention.AccumulateBytes(bytes_of(index, 1), SharedMemory() + scales_of(index, 1));
    __syncwarp();  // The stage is about to be overwritten.
    load(index + kStages, next_block);
  }
  FinishWarps(tile, attention);
}

}  // namespace

cudaError_t PrepareCompactDecodeAttention() {
  const cudaError_t error = AllowSharedMemory(CompactDecodeAttention<64>, kSharedBytes);
  return error != cudaSuccess ? error
                              : AllowSharedMemory(CompactDecodeAttention<128>, kSharedBytes);
}

cudaError_t LaunchCompactDecodeAttention(const AttentionArgs& args, const AttentionWork* work,
                                         int count, cudaStream_t stream) {
  return Launch(args.kv.head_size == 64 ? CompactDecodeAttention<64> : CompactDecodeAttention<128>,
                dim3(count * args.kv.kv_heads), kAttentionThreads, kSharedBytes, stream, args,
                work);
}

}  // namespace rekindle::cuda
