// Normalises and rotates a token's queries and keys, and stores its keys and values. blockIdx.x is
// the token. A thread holds 8 elements from each half of a head, so head_size / 16 adjacent lanes
// share one.
#include "engine/cuda/kernels/attention/compact_store.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kRopeThreads = 128;

// Leaves the cosines and then the sines of this token's angles in shared memory. Angles reach 1e5
// radians, where the fast sine is useless and the precise one needs local memory. So whole turns
// are first removed in double precision.
__device__ __forceinline__ const float* ShareRotations(const RopeArgs& args, int position) {
  constexpr double kTurnsPerRadian = 0.15915494309189535;
  float* shared = reinterpret_cast<float*>(SharedMemory());
#pragma unroll 1
  for (int i = Thread(); i < args.frequency_count; i += kRopeThreads) {
    const float angle = static_cast<float>(position) * args.frequencies[i];
    const double turns = angle * kTurnsPerRadian;
    sincospif(static_cast<float>(2 * (turns - rint(turns))), shared + args.frequency_count + i,
              shared + i);
  }
  __syncthreads();
  return shared;
}

__device__ __forceinline__ void Rotate(Octet& low, Octet& high, const Octet& cosine,
                                       const Octet& sine) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float turned = low.at[i] * cosine.at[i] - high.at[i] * sine.at[i];
    high.at[i] = high.at[i] * cosine.at[i] + low.at[i] * sine.at[i];
    low.at[i] = turned;
  }
}

// If only a part of a head is rotated, the elements that pair with a thread's own belong to another
// thread. So the thread loads them too, as its "partners".
struct Partners {
  __device__ __forceinline__ Partners(const Bf16* head, int own_column, int pairs)
      : own_column(own_column), column(own_column + (own_column < pairs ? pairs : -pairs)) {
    if (own_column < 2 * pairs) octet = LoadOctet(head + column);
  }

  // Rotates the thread's own elements, which have been scaled like this already.
  __device__ __forceinline__ void Turn(Octet& own, const RopeArgs& args, const float* rotations,
                                       float factor, const Bf16* scale) {
    if (own_column >= 2 * args.frequency_count) return;
    if (scale != nullptr) Scale(octet, factor, scale + column, args.scale_offset);
    const Octet cosine = LoadOctet(rotations + min(own_column, column));
    const Octet sine = LoadOctet(rotations + min(own_column, column) + args.frequency_count);
    const float sign = own_column < column ? -1.0f : 1.0f;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      own.at[i] = own.at[i] * cosine.at[i] + sign * octet.at[i] * sine.at[i];
  }

  const int own_column;
  const int column;
  Octet octet = {};
};

template <bool kCompact, bool kPartial>
__global__ void __launch_bounds__(kRopeThreads) Rope(RopeArgs args) {
  AwaitPriorKernel();
  const TokenRow row = args.rows[blockIdx.x];
  if (row.block < 0) return;
  const int page = args.window_pages == nullptr ? row.block : args.window_pages[row.window_entry];
  const KvLayer& kv = args.kv;
  const int half = kv.head_size / 2;
  const int lanes_per_head = half / 8;
  const int all_heads = kv.heads + 2 * kv.kv_heads;
  const int thread = static_cast<int>(blockIdx.y) * kRopeThreads + Thread();
  const int head = thread / lanes_per_head;
  const int column = 8 * (thread % lanes_per_head);
  const bool is_rotated = head < kv.heads + kv.kv_heads;

  // Threads past the last head stay for the barrier and the shuffles. Keys are not written back to
  // the row, so values can be read from them at any time.
  Bf16* start = args.qkv + int64_t{args.qkv_width} * blockIdx.x;
  Octet low = {};
  Octet high = {};
  if (head < all_heads) {
    start += (!is_rotated && args.values_from_keys ? head - kv.kv_heads : head) * kv.head_size;
    low = LoadOctet(start + column);
    high = LoadOctet(start + column + half);
  }
  const int partner_pairs = kPartial && is_rotated ? args.frequency_count : 0;
  Partners low_partners(start, column, partner_pairs);
  Partners high_partners(start, column + half, partner_pairs);
  // The barrier in here also keeps a query from being overwritten before its partners are read.
  const float* rotations = ShareRotations(args, row.position);
  const float squares = ReduceLanes(SumOfSquares(low) + SumOfSquares(high), Sum(), lanes_per_head);
  if (!kCompact && head >= all_heads) return;

  const float factor = rsqrtf(squares / kv.head_size + args.epsilon);
  if (is_rotated) {
    const Bf16* scale = head < kv.heads ? args.query_scale : args.key_scale;
    if (scale != nullptr) {
      Scale(low, factor, scale + column, args.scale_offset);
      Scale(high, factor, scale + half + column, args.scale_offset);
    }
    if constexpr (kPartial) {
      low_partners.Turn(low, args, rotations, factor, scale);
      high_partners.Turn(high, args, rotations, factor, scale);
    } else {
      Rotate(low, high, LoadOctet(rotations + column), LoadOctet(rotations + column + half));
    }
  } else if (args.normalizes_values) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      low.at[i] *= factor;
      high.at[i] *= factor;
    }
  }

  if constexpr (kCompact) {
    Mix(low, high, kv.head_size, is_rotated);
    const bool is_kv = head >= kv.heads && head < all_heads;
    StoreCompact(is_kv ? CompactHead(kv, page, head - kv.heads) : nullptr,
                 row.position % kBlockTokens, kv.head_size, low, high);
    if (head >= kv.heads) return;
  } else if (head >= kv.heads) {
    // Value heads follow key heads in a block, as they do in the row.
    start = KeysOf(kv, page, head - kv.heads) + row.position % kBlockTokens * kv.head_size;
  }
  StoreOctet(start + column, low);
  StoreOctet(start + column + half, high);
}

template <bool kCompact>
cudaError_t LaunchEitherRope(const RopeArgs& args, int rows, cudaStream_t stream) {
  const KvLayer& kv = args.kv;
  const int threads_per_row = (kv.heads + 2 * kv.kv_heads) * kv.head_size / 16;
  const dim3 grid(rows, CeilDiv(threads_per_row, kRopeThreads));
  const bool is_partial = 2 * args.frequency_count < kv.head_size;
  return Launch((is_partial ? Rope<kCompact, true> : Rope<kCompact, false>), grid, kRopeThreads,
                kv.head_size * sizeof(float), stream, args);
}

}  // namespace

cudaError_t LaunchRope(const RopeArgs& args, int rows, cudaStream_t stream) {
  return LaunchEitherRope<false>(args, rows, stream);
}

cudaError_t LaunchCompactRope(const RopeArgs& args, int rows, cudaStream_t stream) {
  return LaunchEitherRope<true>(args, rows, stream);
}

}  // namespace rekindle::cuda
