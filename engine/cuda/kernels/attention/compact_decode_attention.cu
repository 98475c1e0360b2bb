// Decode attention over 8-bit KV. It divides its work as decode_attention.cu does.
//
// The bytes are widened to BF16 only after ldmatrix has put them in registers. So shared memory
// holds twice as many pipeline stages, and as many bytes are in flight as with 16-bit KV. A key's
// scale multiplies its scores, and a value's scale multiplies its softmax weights.
#include "engine/cuda/kernels/attention/decode_warps.cuh"
#include "engine/cuda/kernels/attention/kv_pages.cuh"

namespace rekindle::cuda {
namespace {

// The scales lie after what DecodeWarp uses. Each stage has those of its keys, then its values.
constexpr int kScaleBytes = kWarpKeys * sizeof(Bf16);
constexpr int kMostStages = kWarpSharedBytes / (2 * kWarpKeys * 64);
template <typename V>
constexpr int kSharedBytes =
    DecodeWarp<V>::kSharedBytes + kAttentionWarps* kMostStages * 2 * kScaleBytes;

// A warp's keys or values in shared memory, with chunks permuted as in SwizzledTile. At head size
// 64, it takes two rows to span all banks.
template <int kColumns>
struct ByteTile {
  static constexpr int kBytes = kWarpKeys * kColumns;
  static constexpr int kChunks = kColumns / 16;

  // XORing the offset of chunk 0 or 1 with 32 * i gives the offset of the chunk 2 * i further
  // right.
  static __device__ __forceinline__ uint32_t Offset(int row, int chunk) {
    return row * kColumns + 16 * (chunk ^ (row * kChunks / 8 % kChunks));
  }

  // Starts loading rows that lie `kStride` bytes apart. Those that fail `is_valid(row)` are zeros.
  template <int kStride, typename IsValid>
  static __device__ __forceinline__ void Load(uint32_t tile, const char* from, IsValid is_valid) {
#pragma unroll
    for (int i = 0; i < kBytes / 16 / kWarpLanes; ++i) {
      const int row = Lane() / kChunks + i * (kWarpLanes / kChunks);
      const int chunk = Lane() % kChunks;
      CopyAsync(tile + Offset(row, chunk), from + row * kStride + 16 * chunk, is_valid(row));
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

template <int kColumns>
struct ByteAttention : WarpAttention<kColumns, 1, kWarpKeys> {
  using Tile = ByteTile<kColumns>;

  __device__ __forceinline__ void ScoreBytes(uint32_t keys, const char* scales,
                                             const uint32_t (&queries)[kColumns / 16][4]) {
    this->ForEachScore([](float& score, int, int, int) { score = 0; });
    const uint32_t offset = Tile::Offset(Lane() % 16, Lane() / 16);
#pragma unroll
    for (int right = 0; right < kColumns / 32; ++right) {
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
    for (int right = 0; right < kColumns / 32; ++right) {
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

template <typename V>
__global__ void __launch_bounds__(kAttentionThreads, kDecodeResidentBlocks)
    CompactDecodeAttention(AttentionArgs args, const AttentionWork* all_work) {
  using Own = DecodeWarp<V>;
  using Tile = ByteTile<Own::kColumns>;
  constexpr int kStages = kWarpSharedBytes / (2 * Tile::kBytes);
  static_assert(kStages <= kMostStages && kWarpKeys == 16);
  AwaitPriorKernel();
  const QueryTile<V> tile(args, all_work);
  if (tile.work.rows == 0) return;
  const int first_step = tile.work.first_block * Own::kParts;
  const int end_step = tile.work.end_block * Own::kParts;

  const auto page_at = [&](int step) { return tile.PageAt(step / Own::kParts); };
  // Side 0 is the keys and side 1 the values.
  const auto slot_of = [&](int step, int side) {
    return 2 * (Warp() * kStages + step % kStages) + side;
  };
  const auto bytes_of = [&](int step, int side) {
    return SharedAddress() + slot_of(step, side) * Tile::kBytes;
  };
  const auto scales_of = [&](int step, int side) {
    return Own::kSharedBytes + slot_of(step, side) * kScaleBytes;
  };
  // This commits a group even past the end, so that WaitForCopies() can count groups.
  const auto load = [&](int step, int page) {
    if (step < end_step) {
      const int first_key = Own::FirstKeyInBlock(step);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const char* head = CompactHead(args.kv, page, side * args.kv.kv_heads + tile.kv_head);
        Tile::template Load<V::kHeadSize>(bytes_of(step, side),
                                          head + first_key * V::kHeadSize + Own::FirstColumn(),
                                          [&](int key) { return Own::Sees(tile, step, key); });
        if (Lane() < kScaleBytes / 16) {
          CopyAsync(SharedAddress() + scales_of(step, side) + 16 * Lane(),
                    head + ScaleOffset(V::kHeadSize, first_key) + 16 * Lane(), true);
        }
      }
    }
    CommitCopies();
  };

#pragma unroll
  for (int i = 0; i < kStages; ++i) load(first_step + i, page_at(first_step + i));
  uint32_t queries[Own::kColumns / 16][4];
  tile.LoadFragments(0, Own::FirstColumn(), queries);

  ByteAttention<Own::kColumns> attention;
  for (int step = first_step; step < end_step; ++step) {
    const int next_page = page_at(step + kStages);
    WaitForCopies<kStages - 1>();
    __syncwarp();  // Each lane has waited only for its own copies.
    attention.ScoreBytes(bytes_of(step, 0), SharedMemory() + scales_of(step, 0), queries);
    Own::Weigh(tile, attention, step);
    attention.AccumulateBytes(bytes_of(step, 1), SharedMemory() + scales_of(step, 1));
    __syncwarp();  // The stage is about to be overwritten.
    load(step + kStages, next_page);
  }
  Own::Finish(tile, attention);
}

template <typename V>
AttentionKernel DescribeCompactDecodeAttention() {
  return {kDecodeTileRows, kDecodeResidentBlocks,
          [] { return AllowSharedMemory(CompactDecodeAttention<V>, kSharedBytes<V>); },
          [](const AttentionArgs& args, const AttentionWork* work, int count, cudaStream_t stream) {
            return Launch(CompactDecodeAttention<V>, dim3(count * args.kv.kv_heads),
                          kAttentionThreads, kSharedBytes<V>, stream, args, work);
          }};
}

}  // namespace

AttentionKernel CompactDecodeKernel(int head_size, bool has_window) {
  return VisitVariant(head_size, has_window,
                      []<typename V>(V) { return DescribeCompactDecodeAttention<V>(); });
}

}  // namespace rekindle::cuda
