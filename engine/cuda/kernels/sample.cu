// Each thread block samples one token, as engine/step.h specifies. Nothing is sorted, and all
// atomic sums are of integers, so the result is repeatable. Top-k and top-p each take three passes
// of a radix search.
#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/ranks.cuh"

namespace rekindle::cuda {
namespace {

// Gives a token's weight, which is its probability relative to the likeliest token's. A token that
// a filter removes has the weight zero.
struct TokenWeight {
  __device__ __forceinline__ float operator()(float logit) const {
    const float weight = logit == top ? 1 : Exp2((logit - top) * log2_scale);
    return weight >= min_weight && logit >= min_logit ? weight : 0;
  }

  float top;
  float log2_scale = kLog2E;
  float min_weight = 0;
  float min_logit = kMinusInfinity;
};

// A weight in fixed point. The unit is so fine that a whole vocabulary's rounding error stays below
// FP32's.
using Mass = unsigned long long;
constexpr float kUnitMass = 0x1p40f;

// Sums mass by one digit of the key, in shared memory. Atomic additions there take 32 bits, so each
// sum is kept as two words.
struct Histogram {
  static constexpr int kDigitBits = 11;
  static constexpr int kBins = 1 << kDigitBits;

  struct Crossing {
    Mass above;  // The mass in the bins above `bin`.
    int bin;
  };

  static __device__ __forceinline__ Histogram& Shared() {
    return *reinterpret_cast<Histogram*>(SharedMemory() + kReductionSharedBytes);
  }

  __device__ __forceinline__ void Clear() {
    for (int bin = Thread(); bin < kBins; bin += Threads()) low[bin] = high[bin] = 0;
    __syncthreads();
  }

  __device__ __forceinline__ void Add(int bin, Mass mass) {
    const auto part = static_cast<uint32_t>(mass);
    const bool carries = part != 0 && atomicAdd(&low[bin], part) + part < part;
    const uint32_t rest = static_cast<uint32_t>(mass >> 32) + (carries ? 1 : 0);
    if (rest != 0) atomicAdd(&high[bin], rest);
  }

  __device__ __forceinline__ Mass At(int bin) const { return Mass{high[bin]} << 32 | low[bin]; }

  __device__ __forceinline__ Mass Total() const {
    Mass total = 0;
    for (int bin = Thread(); bin < kBins; bin += Threads()) total += At(bin);
    return ReduceBlock(total, Sum());
  }

  // Returns the highest bin that, with the bins above it, holds at least `needed`, which must be
  // from 1 to the total. The first warp does a binary search, summing the range's upper half each
  // time.
  __device__ __forceinline__ Crossing Find(Mass needed) {
    if (Warp() == 0) {
      Crossing at = {0, 0};
      for (int half = kBins / 2; half > 0; half /= 2) {
        Mass upper = 0;
        for (int i = Lane(); i < half; i += kWarpLanes) upper += At(at.bin + half + i);
        upper = at.above + ReduceLanes(upper, Sum());
        at = upper >= needed ? Crossing{at.above, at.bin + half} : Crossing{upper, at.bin};
      }
      if (Lane() == 0) found = at;
    }
    __syncthreads();
    return found;
  }

  uint32_t low[kBins];
  uint32_t high[kBins];
  Crossing found;
};

// One row of logits. All threads must call each method together, and all get the same result.
struct Logits {
  template <typename Visit>
  __device__ __forceinline__ void ForEach(Visit visit) const {
#pragma unroll 2
    for (int first = 8 * Thread(); first < vocab; first += 8 * Threads()) {
      const Octet octet = LoadOctet(data + first);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (first + i < vocab) visit(first + i, Clean(octet.at[i]));
      }
    }
  }

  // Returns the best rank below `limit` among this thread's own logits. Unlike the other methods,
  // one thread may call it alone.
  __device__ __forceinline__ Rank OwnBestBelow(Rank limit = ~Rank{0}) const {
    Rank best = 0;
    ForEach([&](Token token, float logit) {
      const Rank rank = RankOf(logit, token);
      if (rank < limit && rank > best) best = rank;
    });
    return best;
  }

  __device__ __forceinline__ float Total(const TokenWeight& weigh) const {
    float total = 0;
    ForEach([&](Token, float logit) { total += weigh(logit); });
    return ReduceBlock(total, Sum());
  }

  // Returns the highest logit that, with those above it, has a mass of at least `needed`. If
  // `needed` is 0, it is taken as `share` of the total; otherwise it must not exceed the total.
  // Each pass settles one digit of the logit's key.
  template <typename Measure>
  __device__ __forceinline__ float Cutoff(Measure measure, float share, Mass needed = 0) const {
    Histogram& histogram = Histogram::Shared();
    uint32_t lowest = 0;  // The key lies among the 2^bits values from `lowest` on.
    for (int bits = 32; bits > 0;) {
      const uint32_t span = ~0u >> (32 - bits);
      bits -= min(bits, Histogram::kDigitBits);
      histogram.Clear();
      ForEach([&](Token, float logit) {
        const uint32_t offset = KeyOf(logit) - lowest;
        if (offset <= span) histogram.Add(offset >> bits, measure(logit));
      });
      __syncthreads();
      if (needed == 0) {
        const double total = static_cast<double>(histogram.Total());
        needed = static_cast<Mass>(fmax(1.0, fmin(total, share * total)));
      }
      const Histogram::Crossing crossing = histogram.Find(needed);
      needed -= crossing.above;
      lowest += static_cast<uint32_t>(crossing.bin) << bits;
    }
    return LogitOf(lowest);
  }

  // Returns the first token at which the cumulative weight exceeds `share` of the total. Each round
  // gives every warp a part of the range, and keeps the part in which that happens. If rounding
  // leaves the target out of reach, the last part with any weight is kept.
  __device__ __forceinline__ Token Pick(const TokenWeight& weigh, float share) const {
    float* per_warp = reinterpret_cast<float*>(SharedMemory());
    int begin = 0;
    int end = vocab;
    float target = 0;
    while (end - begin > 1) {
      const int part = (end - begin + Warps() - 1) / Warps();
      const int stop = min(end, begin + (Warp() + 1) * part);
      float sum = 0;
#pragma unroll 8
      for (int i = begin + Warp() * part + Lane(); i < stop; i += kWarpLanes) {
        sum += weigh(Clean(data[i]));
      }
      sum = ReduceLanes(sum, Sum());
      if (Lane() == 0) per_warp[Warp()] = sum;
      __syncthreads();
      if (end - begin == vocab) {
        for (int warp = 0; warp < Warps(); ++warp) target += per_warp[warp];
        target *= share;
      }
      int chosen = 0;
      float before = 0;
      float cumulative = 0;
      for (int warp = 0; warp < Warps() && cumulative <= target; ++warp) {
        if (per_warp[warp] == 0) continue;
        chosen = warp;
        before = cumulative;
        cumulative += per_warp[warp];
      }
      __syncthreads();  // The next round overwrites `per_warp`.
      target -= before;
      begin += chosen * part;
      end = min(end, begin + part);
    }
    return begin;
  }

  const float* data;
  int vocab;
};

// Returns the row with its mask and edits applied. The mask goes first, in the pass that copies the
// row. That order is safe, because no edit can bring a logit back from minus infinity.
__device__ __forceinline__ Logits Edit(const SampleArgs& args, const PackedSampleSpec& sample,
                                       const Logits& raw) {
  const bool masked = sample.first_mask_word >= 0;
  if (!masked && sample.edits == 0) return raw;
  float* edited = args.edited + int64_t{args.stride} * blockIdx.x;
  for (int first = 8 * Thread(); first < raw.vocab; first += 8 * Threads()) {
    const uint32_t allowed =
        masked ? args.masks[sample.first_mask_word + first / 32] >> first % 32 : ~0u;
    Octet octet = LoadOctet(raw.data + first);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if ((allowed >> i & 1) == 0) octet.at[i] = kMinusInfinity;
    }
    StoreOctet(edited + first, octet);
  }
  __syncthreads();
  for (int i = Thread(); i < sample.edits; i += Threads()) {
    const PackedLogitEdit edit = args.edits[sample.first_edit + i];
    const float logit = edited[edit.token];
    const float penalty = edit.repetition_penalty;
    edited[edit.token] = (logit > 0 ? logit / penalty : __fmul_rn(logit, penalty)) + edit.add;
  }
  __syncthreads();
  return {edited, raw.vocab};
}

__device__ __forceinline__ Token Choose(const Logits& logits, const PackedSampleSpec& sample) {
  const Rank best = ReduceBlock(logits.OwnBestBelow(), Largest());
  const float top = LogitOfRank(best);
  if (sample.temperature == 0 || top == kMinusInfinity) return IndexOfRank(best);
  TokenWeight weigh = {top, kLog2E / sample.temperature, sample.min_p};
  if (sample.top_k > 0 && sample.top_k < logits.vocab) {
    weigh.min_logit = logits.Cutoff([](float) { return Mass{1}; }, 0, sample.top_k);
  }
  if (sample.top_p < 1) {
    const auto mass = [&](float logit) { return static_cast<Mass>(kUnitMass * weigh(logit)); };
    weigh.min_logit = logits.Cutoff(mass, sample.top_p);
  }
  return logits.Pick(weigh, sample.uniform);
}

__device__ __forceinline__ void ReportLogprobs(const Logits& raw, Token token, int count,
                                               PackedSampleResult& result) {
  Rank own = raw.OwnBestBelow();
  Rank rank = ReduceBlock(own, Largest());
  const float top = LogitOfRank(rank);
  const float log_total = logf(raw.Total({top}));
  const auto logprob = [&](float logit) {
    if (logit == kMinusInfinity) return kLowestLogprob;
    return fmaxf((logit == top ? 0 : logit - top) - log_total, kLowestLogprob);
  };
  if (Thread() == 0) result.logprob = logprob(Clean(raw.data[token]));
  for (int i = 0; i < count; ++i) {
    if (i > 0) {
      if (own == rank) own = raw.OwnBestBelow(rank);
      rank = ReduceBlock(own, Largest());
    }
    if (Thread() == 0) {
      result.top_tokens[i] = IndexOfRank(rank);
      result.top_logprobs[i] = logprob(LogitOfRank(rank));
    }
  }
}

__global__ void __launch_bounds__(1024, 1) Sample(SampleArgs args) {
  AwaitPriorKernel();
  const PackedSampleSpec sample = args.samples[blockIdx.x];
  const Logits raw = {args.logits + int64_t{args.stride} * blockIdx.x, args.vocab};
  const Token token = Choose(Edit(args, sample, raw), sample);
  PackedSampleResult& result = args.results[blockIdx.x];
  if (Thread() == 0) {
    args.sampled_tokens[blockIdx.x] = token;
    result.token = token;
  }
  if (sample.top_logprobs >= 0) ReportLogprobs(raw, token, sample.top_logprobs, result);
}

}  // namespace

cudaError_t LaunchSample(const SampleArgs& args, int rows, cudaStream_t stream) {
  // Pick() narrows its range only with two warps or more.
  const int threads = ThreadsFor(kWarpLanes + CeilDiv(args.vocab, 16));
  return Launch(Sample, dim3(rows), threads, kReductionSharedBytes + sizeof(Histogram), stream,
                args);
}

}  // namespace rekindle::cuda
