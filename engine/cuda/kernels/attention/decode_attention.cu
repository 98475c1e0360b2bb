// Computes one token's attention over a range of KV blocks, and merges the results of ranges.
//
// The query heads that share a KV head are the rows of one tensor-core operand, so the KV is read
// once for all of them. Each warp takes its keys through a pipeline of its own, and unless they
// share a head the warps synchronise only at the end. A thread block keeps 32 to 64 KiB of loads in
// flight.
#include "engine/cuda/kernels/attention/decode_warps.cuh"
#include "engine/cuda/kernels/attention/kv_pages.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kMergeColumns = 4 * kWarpLanes;

template <typename V>
constexpr int kSharedBytes = DecodeWarp<V>::kSharedBytes;

template <typename V>
__global__ void __launch_bounds__(kAttentionThreads, kDecodeResidentBlocks)
    DecodeAttention(AttentionArgs args, const AttentionWork* all_work) {
  using Own = DecodeWarp<V>;
  using Tile = SwizzledTile<Own::kColumns>;
  constexpr int kTileBytes = kWarpKeys * Tile::kRowBytes;
  constexpr int kStages = kWarpSharedBytes / (2 * kTileBytes);
  AwaitPriorKernel();
  const QueryTile<V> tile(args, all_work);
  if (tile.work.rows == 0) return;
  const int first_step = tile.work.first_block * Own::kParts;
  const int end_step = tile.work.end_block * Own::kParts;

  const auto page_at = [&](int step) { return tile.PageAt(step / Own::kParts); };
  const auto stage_of = [&](int step) {
    return SharedAddress() + Warp() * kWarpSharedBytes + step % kStages * 2 * kTileBytes;
  };
  // This commits a group even past the end, so that WaitForCopies() can count groups.
  const auto load = [&](int step, int page) {
    if (step < end_step) {
      const Bf16* keys = KeysOf(args.kv, page, tile.kv_head) +
                         Own::FirstKeyInBlock(step) * V::kHeadSize + Own::FirstColumn();
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        Tile::template Load<kWarpKeys, kWarpLanes, V::kHeadSize>(
            stage_of(step) + side * kTileBytes, keys + side * ValuesOffset(args.kv), Lane(),
            [&](int key) { return Own::Sees(tile, step, key); });
      }
    }
    CommitCopies();
  };

#pragma unroll
  for (int i = 0; i < kStages; ++i) load(first_step + i, page_at(first_step + i));
  uint32_t queries[Own::kColumns / 16][4];
  tile.LoadFragments(0, Own::FirstColumn(), queries);

  typename Own::Attention attention;
  for (int step = first_step; step < end_step; ++step) {
    const int next_page = page_at(step + kStages);
    WaitForCopies<kStages - 1>();
    __syncwarp();  // Each lane has waited only for its own copies.
    attention.template Score<Tile>(stage_of(step), [&](uint32_t(&fragment)[4], int, int right) {
#pragma unroll
      for (int i = 0; i < 4; ++i) fragment[i] = queries[right][i];
    });
    Own::Weigh(tile, attention, step);
    attention.template Accumulate<Tile>(stage_of(step) + kTileBytes);
    __syncwarp();  // The stage is about to be overwritten.
    load(step + kStages, next_page);
  }
  Own::Finish(tile, attention);
}

// Each warp merges up to kMergeColumns of one query row of one KV head. It weights each range by
// that range's share of the softmax denominator.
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

  // `top` ends up finite, because every row sees its own token's key in one of the ranges.
  float top = kMinusInfinity;
  for (int range = Lane(); range < work.ranges; range += kWarpLanes) {
    top = fmaxf(top, args.partial_log_sums[slot(range)]);
  }
  top = ReduceLanes(top, LargestFloat());
  const int column = static_cast<int>(blockIdx.y) * kMergeColumns + 4 * Lane();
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
  const int head = kv_head * (kv.heads / kv.kv_heads) + work.head_in_group;
  const float inverse = __fdividef(ShareBesideSink(args, head, top + log2f(total)), total);
  Bf16* to = args.attended + (int64_t{work.token} * kv.heads + head) * kv.head_size + column;
  *reinterpret_cast<uint2*>(to) = {PackBf16(sum.x * inverse, sum.y * inverse),
                                   PackBf16(sum.z * inverse, sum.w * inverse)};
}

template <typename V>
AttentionKernel DescribeDecodeAttention() {
  return {kDecodeTileRows, kDecodeResidentBlocks,
          [] { return AllowSharedMemory(DecodeAttention<V>, kSharedBytes<V>); },
          [](const AttentionArgs& args, const AttentionWork* work, int count, cudaStream_t stream) {
            return Launch(DecodeAttention<V>, dim3(count * args.kv.kv_heads), kAttentionThreads,
                          kSharedBytes<V>, stream, args, work);
          }};
}

}  // namespace

AttentionKernel DecodeKernel(int head_size, bool has_window) {
  return VisitVariant(head_size, has_window,
                      []<typename V>(V) { return DescribeDecodeAttention<V>(); });
}

cudaError_t LaunchMergeAttention(const AttentionArgs& args, const MergeWork* work, int count,
                                 cudaStream_t stream) {
  const dim3 grid(CeilDiv(count * args.kv.kv_heads, kAttentionWarps),
                  CeilDiv(args.kv.head_size, kMergeColumns));
  return Launch(MergeAttention, grid, kAttentionThreads, 0, stream, args, work, count);
}

}  // namespace rekindle::cuda
