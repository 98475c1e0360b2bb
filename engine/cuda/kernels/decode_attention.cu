// Computes one token's attention over a range of KV blocks, and merges the results of ranges.
//
// The query heads that share a KV head are the rows of one tensor-core operand, so the KV is read
// once for all of them. Each warp takes 16 keys of every block through a pipeline of its own, and
// the warps synchronise only at the end. A thread block keeps 32 to 64 KiB of loads in flight.
#include "engine/cuda/kernels/decode_warps.cuh"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/warp_attention.cuh"

namespace rekindle::cuda {
namespace {

template <int kHeadSize>
__global__ void __launch_bounds__(kAttentionThreads, kDecodeResidentBlocks)
    DecodeAttention(AttentionArgs args, const AttentionWork* all_work) {
  using Tile = SwizzledTile<kHeadSize>;
  constexpr int kTileBytes = kWarpKeys * Tile::kRowBytes;
  constexpr int kStages = kWarpSharedBytes / (2 * kTileBytes);
  AwaitPriorKernel();
  const QueryTile<kHeadSize> tile(args, all_work);
  const AttentionWork& work = tile.work;
  if (work.rows == 0) return;

  const auto stage_of = [&](int index) {
    return SharedAddress() + Warp() * kWarpSharedBytes + index % kStages * 2 * kTileBytes;
  };
  // This commits a group even past the end, so that WaitForCopies() can count groups.
  const auto load = [&](int index, int block) {
    if (index < work.end_block) {
      const Bf16* keys = KeysOf(args.kv, block, tile.kv_head) + Warp() * kWarpKeys * kHeadSize;
      const int valid = LastKeyOfWarp(work, index) + 1;
      Tile::template Load<kWarpKeys, kWarpLanes>(stage_of(index), keys, valid, Lane());
      Tile::template Load<kWarpKeys, kWarpLanes>(stage_of(index) + kTileBytes,
                                                 keys + ValuesOffset(args.kv), valid, Lane());
    }
    CommitCopies();
  };

#pragma unroll
  for (int i = 0; i < kStages; ++i) load(work.first_block + i, tile.BlockAt(work.first_block + i));
  uint32_t queries[kHeadSize / 16][4];
  tile.LoadFragments(0, queries);

  WarpAttention<kHeadSize, 1, kWarpKeys> attention;
  for (int index = work.first_block; index < work.end_block; ++index) {
    const int next_block = tile.BlockAt(index + kStages);
    WaitForCopies<kStages - 1>();
    __syncwarp();  // Each lane has waited only for its own copies.
    attention.Score(stage_of(index), [&](uint32_t(&fragment)[4], int, int step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) fragment[i] = queries[step][i];
    });
    attention.Mask([&](int) { return LastKeyOfWarp(work, index); });
    attention.Softmax(args.log2_scale);
    attention.Accumulate(stage_of(index) + kTileBytes);
    __syncwarp();  // The stage is about to be overwritten.
    load(index + kStages, next_block);
  }
  FinishWarps(tile, attention);
}

// Each warp merges one query row of one KV head. It weights each range by that range's share of the
// softmax denominator.
__global__ void __launch_bounds__(kAttentionThreads)
    MergeAttention(AttentionArgs args, const MergeWork* all_work, int count) {
  AwaitPriorKernel();
  const KvLayer& kv = args.kv;
  const int unit = static_cast<int>(blockIdx.x) * kAttentionWarps + Warp();
  if (unit >= count * kv.kv_heads) return;
  const MergeWork work = all_work[unit / kv.kv_heads];
  if (work.ranges == 0) return;
  const int kv_head = unit % kv.kv_heads;
  const auto slot = [&](int range) {
    return (work.partial + range * work.stride) * kv.kv_heads + kv_head;
  };

  // `top` ends up finite, because every row sees the first key of the first range.
  float top = kMinusInfinity;
  for (int range = Lane(); range < work.ranges; range += kWarpLanes) {
    top = fmaxf(top, args.partial_log_sums[slot(range)]);
  }
  top = ReduceLanes(top, LargestFloat());
  const int column = 4 * Lane();
  if (column >= kv.head_size) return;

  float total = 0;
  float4 sum = {0, 0, 0, 0};
#pragma unroll 8
  for (int range = 0; range < work.ranges; ++range) {
    const float weight = Exp2(args.partial_log_sums[slot(range)] - top);
    const float4 part =
        *reinterpret_cast<const float4*>(args.partials + slot(range) * kv.head_size + column);
    total += weight;
    sum = {sum.x + weight * part.x, sum.y + weight * part.y, sum.z + weight * part.z,
           sum.w + weight * part.w};
  }
  const float inverse = __fdividef(1, total);
  const int head = kv_head * (kv.heads / kv.kv_heads) + work.head_in_group;
  Bf16* to = args.attended + (int64_t{work.token} * kv.heads + head) * kv.head_size + column;
  *reinterpret_cast<uint2*>(to) = {PackBf16(sum.x * inverse, sum.y * inverse),
                                   PackBf16(sum.z * inverse, sum.w * inverse)};
}

}  // namespace

cudaError_t PrepareDecodeAttention() {
  const cudaError_t error = AllowSharedMemory(DecodeAttention<64>, kDecodeSharedBytes);
  return error != cudaSuccess ? error : AllowSharedMemory(DecodeAttention<128>, kDecodeSharedBytes);
}

cudaError_t LaunchDecodeAttention(const AttentionArgs& args, const AttentionWork* work, int count,
                                  cudaStream_t stream) {
  return Launch(args.kv.head_size == 64 ? DecodeAttention<64> : DecodeAttention<128>,
                dim3(count * args.kv.kv_heads), kAttentionThreads, kDecodeSharedBytes, stream, args,
                work);
}

cudaError_t LaunchMergeAttention(const AttentionArgs& args, const MergeWork* work, int count,
                                 cudaStream_t stream) {
  return Launch(MergeAttention, dim3(CeilDiv(count * args.kv.kv_heads, kAttentionWarps)),
                kAttentionThreads, 0, stream, args, work, count);
}

}  // namespace rekindle::cuda
