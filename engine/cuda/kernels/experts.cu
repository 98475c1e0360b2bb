// Routes tokens, groups them by expert, and sums the experts' results. The only atomic sums are
// counts, so every result is repeatable.
#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/expert_launch.h"
#include "engine/cuda/kernels/ranks.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kGroupThreads = 256;
// Every thread block of the grouping reads all choices, so more blocks would gain nothing.
constexpr int kMostGroupBlocks = 64;
constexpr int kSumThreads = 128;
// A thread starts this many loads before it uses the first, so that it waits for memory only once.
constexpr int kLoadsInFlight = 8;

// This takes the precise exponential, because experts are ranked by small differences of it.
__device__ __forceinline__ float PreciseSigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }

// Returns the best rank below `limit` among this lane's experts, or 0 if there is none.
template <bool kSigmoid>
__device__ __forceinline__ Rank OwnBestBelow(const RouteArgs& args, const float* scores,
                                             Rank limit) {
  Rank best = 0;
#pragma unroll 4
  for (int expert = Lane(); expert < args.experts; expert += kWarpLanes) {
    float score = scores[expert];
    if (kSigmoid) score = PreciseSigmoid(score) + args.sigmoid_bias[expert];
    const Rank rank = RankOf(Clean(score), expert);
    if (rank < limit && rank > best) best = rank;
  }
  return best;
}

// Returns exp(score - top). The comparison keeps an infinite `top` from giving NaN.
__device__ __forceinline__ float SoftmaxTerm(float score, float top) {
  return score == top ? 1 : Exp2((score - top) * kLog2E);
}

// A thread block is one warp and takes one token. Lane i ends up with the i-th best expert.
template <bool kSigmoid>
__global__ void __launch_bounds__(kWarpLanes) Route(RouteArgs args) {
  AwaitPriorKernel();
  const float* scores = args.scores + int64_t{args.stride} * blockIdx.x;
  const bool is_padding = args.rows[blockIdx.x].block < 0;
  Rank own_best = OwnBestBelow<kSigmoid>(args, scores, ~Rank{0});
  Rank chosen = 0;
  float top = 0;
  for (int i = 0; i < args.top_k; ++i) {
    const Rank best = ReduceLanes(own_best, Largest());
    if (i == 0) top = LogitOfRank(best);
    if (i == Lane()) chosen = best;
    if (own_best == best) own_best = OwnBestBelow<kSigmoid>(args, scores, best);
  }

  const bool has_choice = Lane() < args.top_k;
  const int expert = has_choice ? IndexOfRank(chosen) : args.experts;
  float term = 0;
  float scale = args.share_scale;
  if (has_choice) {
    term = kSigmoid ? PreciseSigmoid(Clean(scores[expert])) : SoftmaxTerm(LogitOfRank(chosen), top);
    if (args.expert_scales != nullptr) scale *= args.expert_scales[expert];
  }
  float total = term;
  if (!kSigmoid && !args.renormalizes) {
    total = 0;
    for (int other = Lane(); other < args.experts; other += kWarpLanes) {
      total += SoftmaxTerm(Clean(scores[other]), top);
    }
  }
  total = ReduceLanes(total, Sum());
  if (kSigmoid) total = args.renormalizes ? total + 1e-20f : 1;

  // A choice's place in the row is the number of chosen experts below its own.
  int place = 0;
#pragma unroll
  for (int mask = 1; mask < kWarpLanes; ++mask) place += ShuffleXor(expert, mask) < expert ? 1 : 0;
  if (has_choice) {
    args.choices[blockIdx.x * args.top_k + place] = {is_padding ? -1 : expert,
                                                     __fdividef(term, total) * scale};
  }
}

// Counts slots in its low half and tiles in its high half, so that one scan sums both.
using SlotsAndTiles = unsigned long long;

// Returns the sum of `value` over the earlier threads, and sets `total` to the sum over all. Every
// thread must call it. It overwrites the start of shared memory, and so may be called only once.
__device__ __forceinline__ SlotsAndTiles SumOfEarlierThreads(SlotsAndTiles value,
                                                             SlotsAndTiles& total) {
  SlotsAndTiles earlier = 0;
#pragma unroll
  for (int mask = 1; mask < kWarpLanes; mask *= 2) {
    const SlotsAndTiles other = ShuffleXor(value, mask);
    if ((Lane() & mask) != 0) earlier += other;
    value += other;
  }
  auto* per_warp = reinterpret_cast<SlotsAndTiles*>(SharedMemory());
  if (Lane() == 0) per_warp[Warp()] = value;
  __syncthreads();
  total = 0;
#pragma unroll
  for (int warp = 0; warp < kGroupThreads / kWarpLanes; ++warp) {
    if (warp < Warp()) earlier += per_warp[warp];
    total += per_warp[warp];
  }
  return earlier;
}

// A counting sort in one launch. A thread block places one range of the choices. It first counts
// all choices for itself, which takes less time than the second launch that sharing the counts
// would need. All threads must call each method together.
class ChoiceSorter {
 public:
  static constexpr int SharedBytes(int experts) {
    return kReductionSharedBytes + kGroupThreads * sizeof(int) + experts * sizeof(Expert);
  }

  __device__ __forceinline__ ChoiceSorter(const GroupArgs& args, int choices)
      : args_(args),
        choices_(choices),
        batch_(reinterpret_cast<int*>(SharedMemory() + kReductionSharedBytes)),
        experts_(reinterpret_cast<Expert*>(batch_ + kGroupThreads)) {}

  // Counts each expert's choices: all of them, and those that come before choice `first`.
  __device__ __forceinline__ void Count(int first) {
    for (int i = Thread(); i < args_.experts; i += kGroupThreads) experts_[i] = {};
    __syncthreads();
    for (int at = Thread(); at < choices_; at += kLoadsInFlight * kGroupThreads) {
      int experts[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) experts[i] = ExpertOf(at + i * kGroupThreads);
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (experts[i] < 0) continue;
        Expert& expert = experts_[experts[i]];
        atomicAdd(at + i * kGroupThreads < first ? &expert.placed : &expert.slots, 1u);
      }
    }
    __syncthreads();
  }

  // Finds where each expert's slots and tiles start, and returns the number of tiles. A thread
  // takes a run of experts.
  __device__ __forceinline__ int LayOut() {
    const int run = (args_.experts + kGroupThreads - 1) / kGroupThreads;
    const int end = min(args_.experts, (Thread() + 1) * run);
    SlotsAndTiles own = 0;
    for (int i = Thread() * run; i < end; ++i) {
      experts_[i].slots += experts_[i].placed;
      own += SizeOf(experts_[i]);
    }
    SlotsAndTiles total;
    SlotsAndTiles start = SumOfEarlierThreads(own, total);
    for (int i = Thread() * run; i < end; ++i) {
      experts_[i].first_slot = static_cast<uint32_t>(start);
      experts_[i].first_tile = static_cast<uint32_t>(start >> 32);
      start += SizeOf(experts_[i]);
    }
    return static_cast<int>(total >> 32);
  }

  // Places the choices from `first` on, one for each thread. The choice that opens a tile also
  // writes the tile.
  __device__ __forceinline__ void PlaceBatch(int first) {
    const int choice = first + Thread();
    const int number = ExpertOf(choice);
    batch_[Thread()] = number;
    __syncthreads();  // This also publishes what LayOut() or the previous batch wrote.
    int slot = -1;
    if (number >= 0) {
      const Expert& expert = experts_[number];
      int place = static_cast<int>(expert.placed);
#pragma unroll 8
      for (int i = 0; i < Thread(); ++i) place += batch_[i] == number ? 1 : 0;
      slot = static_cast<int>(expert.first_slot) + place;
      args_.slot_rows[slot] = choice / args_.top_k;
      if (place % args_.tile_slots == 0) {
        args_.tiles[expert.first_tile + place / args_.tile_slots] = {
            number, slot, min(args_.tile_slots, static_cast<int>(expert.slots) - place)};
      }
    }
    if (choice < choices_) args_.slots[choice] = slot;
    __syncthreads();
    if (number >= 0) atomicAdd(&experts_[number].placed, 1u);
  }

 private:
  struct Expert {
    uint32_t slots;   // Between Count() and LayOut(), it leaves out those that `placed` counts.
    uint32_t placed;  // The slots that earlier choices have taken.
    uint32_t first_slot;
    uint32_t first_tile;
    uint32_t unused;  // An odd number of words spreads the counters over all banks.
  };

  // Returns -1 if there is no such choice or no such expert.
  __device__ __forceinline__ int ExpertOf(int choice) const {
    const int expert = choice < choices_ ? args_.choices[choice].expert : -1;
    return expert >= 0 && expert < args_.experts ? expert : -1;
  }

  __device__ __forceinline__ SlotsAndTiles SizeOf(const Expert& expert) const {
    const uint32_t tiles = (expert.slots + args_.tile_slots - 1) / args_.tile_slots;
    return SlotsAndTiles{tiles} << 32 | expert.slots;
  }

  const GroupArgs args_;
  const int choices_;
  int* const batch_;  // The expert of each thread's choice.
  Expert* const experts_;
};

// A thread block places `range` choices, which is a multiple of its size.
__global__ void __launch_bounds__(kGroupThreads)
    GroupChoices(GroupArgs args, int choices, int range, int most_tiles) {
  AwaitPriorKernel();
  const int first = static_cast<int>(blockIdx.x) * range;
  ChoiceSorter sorter(args, choices);
  sorter.Count(first);
  const int tiles = sorter.LayOut();
  if (blockIdx.x == 0) {
    for (int i = tiles + Thread(); i < most_tiles; i += kGroupThreads) args.tiles[i] = {};
  }
  for (int at = first; at < min(choices, first + range); at += kGroupThreads) sorter.PlaceBatch(at);
}

// Returns the weight of this token's shared result. Every thread must call it. Each of the token's
// few thread blocks computes it again, which takes less time than another launch.
__device__ __forceinline__ float SharedWeight(const SumExpertsArgs& args) {
  const Bf16* in = args.in + int64_t{args.in_width} * blockIdx.x;
  float dot = 0;
#pragma unroll 2
  for (int column = 8 * Thread(); column < args.in_width; column += 8 * kSumThreads) {
    const Octet inputs = LoadOctet(in + column);
    const Octet weights = LoadOctet(args.shared_gate + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) dot += inputs.at[i] * weights.at[i];
  }
  return PreciseSigmoid(ReduceBlock(dot, Sum()));
}

// blockIdx.x is the token, and a thread takes eight columns.
template <bool kGatesShared>
__global__ void __launch_bounds__(kSumThreads) SumExperts(SumExpertsArgs args) {
  AwaitPriorKernel();
  const float shared_weight = kGatesShared ? SharedWeight(args) : 1;
  const int column = 8 * (static_cast<int>(blockIdx.y) * kSumThreads + Thread());
  if (column >= args.width) return;
  const int64_t at = int64_t{args.width} * blockIdx.x + column;
  Octet sum = {};
  if (args.shared != nullptr) sum = LoadOctet(args.shared + at);
  if constexpr (kGatesShared) {
#pragma unroll
    for (float& value : sum.at) value *= shared_weight;
  }
  const int end = static_cast<int>(blockIdx.x + 1) * args.top_k;
  for (int first = end - args.top_k; first < end; first += kLoadsInFlight) {
    int slots[kLoadsInFlight];
    float shares[kLoadsInFlight];
    uint4 results[kLoadsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      slots[i] = first + i < end ? args.slots[first + i] : -1;
      shares[i] = first + i < end ? args.choices[first + i].share : 0;
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (slots[i] < 0) continue;
      const Bf16* from = args.results + int64_t{args.width} * slots[i] + column;
      results[i] = *reinterpret_cast<const uint4*>(from);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const Octet result = UnpackOctet(results[i]);
#pragma unroll
      for (int j = 0; j < 8; ++j) sum.at[j] += shares[i] * result.at[j];
    }
  }
  StoreOctet(args.out + at, sum);
}

}  // namespace

cudaError_t LaunchRoute(const RouteArgs& args, int rows, cudaStream_t stream) {
  return Launch(args.sigmoid_bias != nullptr ? Route<true> : Route<false>, dim3(rows), kWarpLanes,
                0, stream, args);
}

cudaError_t LaunchGroupChoices(const GroupArgs& args, int rows, cudaStream_t stream) {
  const int choices = rows * args.top_k;
  const int range = CeilDiv(choices, kMostGroupBlocks * kGroupThreads) * kGroupThreads;
  return Launch(GroupChoices, dim3(CeilDiv(choices, range)), kGroupThreads,
                ChoiceSorter::SharedBytes(args.experts), stream, args, choices, range,
                MostExpertTiles(choices, args.experts, args.tile_slots));
}

cudaError_t LaunchSumExperts(const SumExpertsArgs& args, int rows, cudaStream_t stream) {
  const dim3 grid(rows, CeilDiv(args.width / 8, kSumThreads));
  if (args.shared_gate != nullptr) {
    return Launch(SumExperts<true>, grid, kSumThreads, kReductionSharedBytes, stream, args);
  }
  return Launch(SumExperts<false>, grid, kSumThreads, 0, stream, args);
}

}  // namespace rekindle::cuda
