// Takes a state through the chunks of a prefill, on tensor cores.
//
// Let S be the state before a chunk, and D(i, j) the product of the decays of tokens j + 1 to i,
// where j = -1 stands for S. Token i adds key[i]^T * update[i] to the state. Keys and queries stay
// as they were given, and what normalises them is folded into the ChunkRecord:
//
//   update = solver * (factors.value * value + factors.recall * (key * S))
//   out    = factors.query * (query * S) + scores * update
//   S      = factors.decay * S + key^T * (factors.write * update)
//
// With a[i] and b[i] for the factors that normalise a key and a query, and s[i] for the strength:
//
//   value[i] = s[i] * a[i]        recall[i] = -s[i] * a[i]^2 * D(i, -1)
//   query[i] = b[i] * D(i, -1)    write[i]  = D(last, i)
//   scores[i][j] = b[i] * D(i, j) * (query[i] . key[j]), for j <= i
//   solver = (I - N)^-1, where N[i][j] = -s[i] * a[i]^2 * D(i, j) * (key[i] . key[j]), for j < i
//
// That is the delta rule's WY form. A state space has a = b = 1, no recall and no solver. No decay
// is ever divided by, so none can overflow.
//
// A warp holds a StateBand in FP32 from the first chunk to the last, and computes all of the above
// transposed. Every left operand is then a result that the warp already has in registers, and every
// right operand is a tile that the thread block shares. A chunk takes one barrier, for the two
// stages of tiles.
#pragma once

#include "engine/cuda/kernels/recurrent/chunk_tiles.cuh"

namespace rekindle::cuda {

inline constexpr int kMostScanWarps = 8;

// Shared memory has two stages of tiles, and then the two stages' ChunkFactors.
struct ScanStage {
  static constexpr int kTilesBytes = 2 * kKeyTileBytes + 2 * kChunkPanelBytes;
  static constexpr int kSharedBytes = 2 * (kTilesBytes + sizeof(ChunkFactors));

  __device__ __forceinline__ ScanStage(uint32_t start, int chunk)
      : keys(start + chunk % 2 * kTilesBytes),
        factors(start + 2 * kTilesBytes + chunk % 2 * sizeof(ChunkFactors)) {}

  __device__ __forceinline__ uint32_t queries() const { return keys + kKeyTileBytes; }
  __device__ __forceinline__ uint32_t scores() const { return keys + 2 * kKeyTileBytes; }
  __device__ __forceinline__ uint32_t solver() const { return scores() + kChunkPanelBytes; }

  uint32_t keys;
  uint32_t factors;
};

// A thread block takes one head of one slice, and a band for each warp. It has whole groups of
// four warps, as wgmma needs.
inline int ScanWarps(const RuleArgs& args) {
  return args.value_size > 4 * StateBand::kValues ? kMostScanWarps : 4;
}
inline dim3 ScanGrid(const RuleArgs& args) {
  return dim3(args.work.prefill_count * args.heads,
              CeilDiv(args.value_size, ScanWarps(args) * StateBand::kValues));
}

// `Products` multiplies in the manner of wgmma: a product is started, and its sums may be touched
// only after Wait<n>() has left at most the n latest ones running. It has these functions:
//
//   Begin(registers...)          must precede products whose operands or sums have been written.
//   TimesKeys(sums, a, tile)     sums = a * tile^T, for the keys or the queries.
//   TimesTriangle(sums, a, tile, adds)   sums = a * tile^T, plus the old sums if `adds` is set.
//   AddToState(sums, a, tile)    sums += a * tile.
//   FenceTiles()                 must come between the arrival of tiles and the next barrier.
template <Rule kRule, typename Products>
class ChunkScan {
 public:
  // `shared` is where the stages start.
  __device__ __forceinline__ ChunkScan(const RuleArgs& args, uint32_t shared)
      : args_(args),
        shared_(shared),
        slice_(args.work.prefills[blockIdx.x / args.heads]),
        head_(static_cast<int>(blockIdx.x % args.heads)),
        band_(static_cast<int>(blockIdx.y) * Warps() + Warp()),
        has_band_(band_ * StateBand::kValues < args.value_size),
        skip_(kIsDelta ? 0 : args.skip[head_]) {}

  __device__ __forceinline__ void Run() {
    LoadChunk(0);
    state_.Load(StateBand::Find(args_, has_band_ ? slice_.from : -1, head_, band_), args_.key_size);
    AwaitChunk();
#pragma unroll 1
    for (int chunk = 0; TokensFrom(chunk) > 0; ++chunk) {
      __syncthreads();
      Advance(chunk);
    }
    if (has_band_) state_.Store(StateBand::Find(args_, slice_.to, head_, band_), args_.key_size);
  }

 private:
  static constexpr bool kIsDelta = kRule == Rule::kDelta;
  static constexpr int kFragments = kChunkTokens / 8;
  // The band's 16 values for each token. Element j of fragment i belongs to token TokenOf(i, j).
  using TokenSums = float[kFragments][4];

  __device__ __forceinline__ static int TokenOf(int i, int j) {
    return 8 * i + Lane() % 4 * 2 + j % 2;
  }
  __device__ __forceinline__ int TokensFrom(int chunk) const {
    return slice_.tokens - chunk * kChunkTokens;
  }

  // Starts loading a chunk. No other warp needs this one's values, so they go straight to
  // registers.
  __device__ __forceinline__ void LoadChunk(int chunk) {
    ForEachToken(chunk, args_.stride, [&](int i, int j, bool exists, int64_t offset) {
      next_values_[i][j] = exists ? *reinterpret_cast<const uint32_t*>(args_.values + offset) : 0;
    });
    const ScanStage stage(shared_, chunk);
    LoadKeysAndQueries(args_, slice_.first_token + chunk * kChunkTokens, TokensFrom(chunk),
                       KeyColumn(args_, head_), stage.keys);
    const ChunkRecord& record =
        args_.records[int64_t{slice_.first_chunk + chunk} * args_.heads + head_];
    // A warp copies a square at a time, and each lane one row of one of its four registers.
    for (int square = Warp(); square < kChunkSquares * kChunkSquares; square += Warps()) {
      const int down = square / kChunkSquares;
      const int right = square % kChunkSquares;
      const int number = SquareNumber(down, min(right, down));
      const uint32_t at = SquareRow(0, down, right);
      CopyAsync(stage.scores() + at, &record.scores[number][Lane() / 8][Lane() % 8 * 4],
                right <= down);
      if constexpr (kIsDelta) {
        CopyAsync(stage.solver() + at, &record.solver[number][Lane() / 8][Lane() % 8 * 4],
                  right <= down);
      }
    }
    if (const unsigned at = 16 * Thread(); at < sizeof(ChunkFactors)) {
      CopyAsync(stage.factors + at, reinterpret_cast<const char*>(&record.factors) + at, true);
    }
    CommitCopies();
  }

  // The fence waits for all of the thread's loads and stores, so this comes long after the loads,
  // and just before the stores.
  __device__ __forceinline__ void AwaitChunk() {
    WaitForCopies<0>();
    Products::FenceTiles();
#pragma unroll
    for (int n = 0; n < 2 * kFragments; ++n) values_[n / 2][n % 2] = next_values_[n / 2][n % 2];
  }

  // Calls `visit(i, j, exists, offset)` for each of this lane's tokens, with the place of the
  // lane's two values in an array that has `stride` elements for each token.
  template <typename Visit>
  __device__ __forceinline__ void ForEachToken(int chunk, int stride, Visit visit) const {
    const int tokens = has_band_ ? TokensFrom(chunk) - TokenOf(0, 0) : 0;
    const int64_t start =
        int64_t{slice_.first_token + chunk * kChunkTokens + TokenOf(0, 0)} * stride +
        StateBand::FirstValue(args_, head_, band_);
#pragma unroll
    for (int n = 0; n < 2 * kFragments; ++n) {
      const int token = n / 2 * 8 + n % 2;
      visit(n / 2, n % 2, token < tokens, start + int64_t{token} * stride);
    }
  }

  __device__ __forceinline__ float Value(int i, int j) const {
    return j < 2 ? LowOf(values_[i][j % 2]) : HighOf(values_[i][j % 2]);
  }

  // Sets each element to `element(i, j, factor)`, where `factor` is its token's among `factors`.
  template <typename Element>
  __device__ __forceinline__ static void Update(TokenSums& sums, const float* factors,
                                                Element element) {
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      const float2 pair = *reinterpret_cast<const float2*>(factors + TokenOf(i, 0));
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i][j] = element(i, j, j % 2 == 0 ? pair.x : pair.y);
    }
  }

  template <int kSquares>
  __device__ __forceinline__ static void Pack(const float (&sums)[2 * kSquares][4],
                                              uint32_t (&to)[kSquares][4]) {
#pragma unroll
    for (int i = 0; i < kSquares; ++i) {
      const Square square = PackSquare(sums[2 * i], sums[2 * i + 1]);
#pragma unroll
      for (int j = 0; j < 4; ++j) to[i][j] = square.at[j];
    }
  }

  // The products are ordered so that each wait has another product, or other arithmetic, to hide
  // it.
  __device__ __forceinline__ void Advance(int chunk) {
    const ScanStage stage(shared_, chunk);
    const ChunkFactors& factors =
        *reinterpret_cast<const ChunkFactors*>(SharedMemory() + (stage.factors - SharedAddress()));
    uint32_t rounded_state[kMostKeySize / 16][4];
    Pack(state_.at, rounded_state);
    TokenSums update;
    TokenSums out;
    Products::Begin(rounded_state);
    if constexpr (kIsDelta) Products::TimesKeys(update, rounded_state, stage.keys);
    Products::TimesKeys(out, rounded_state, stage.queries());
    if (TokensFrom(chunk + 1) > 0) LoadChunk(chunk + 1);

    if constexpr (kIsDelta) {
      Products::template Wait<1>(update);
      TokenSums change;
      Update(change, factors.recall, [&](int i, int j, float x) { return x * update[i][j]; });
      Update(change, factors.value,
             [&](int i, int j, float x) { return x * Value(i, j) + change[i][j]; });
      uint32_t rounded_change[kChunkSquares][4];
      Pack(change, rounded_change);
      Products::Begin(rounded_change);
      Products::TimesTriangle(update, rounded_change, stage.solver(), false);
      Products::template Wait<0>(update, out);
      Update(out, factors.query, [&](int i, int j, float x) { return x * out[i][j]; });
    } else {
      Products::template Wait<0>(out);
      Update(update, factors.value, [&](int i, int j, float x) { return x * Value(i, j); });
      Update(out, factors.query,
             [&](int i, int j, float x) { return x * out[i][j] + skip_ * Value(i, j); });
    }

    uint32_t rounded_update[kChunkSquares][4];
    Pack(update, rounded_update);
    Products::Begin(rounded_update, out);
    Products::TimesTriangle(out, rounded_update, stage.scores(), true);
    Update(update, factors.write, [&](int i, int j, float x) { return x * update[i][j]; });
    uint32_t written[kChunkSquares][4];
    Pack(update, written);
    const float decay = factors.decay;
#pragma unroll
    for (int n = 0; n < 4 * StateBand::kFragments; ++n) state_.at[n / 4][n % 4] *= decay;
    Products::Begin(written, state_.at);
    Products::AddToState(state_.at, written, stage.keys);
    AwaitChunk();
    Products::template Wait<1>(out);
    ForEachToken(chunk, args_.heads * args_.value_size,
                 [&](int i, int j, bool exists, int64_t offset) {
                   StoreIf(exists, args_.out + offset, PackBf16(out[i][j], out[i][2 + j]));
                 });
    Products::template Wait<0>(state_.at);
  }

  const RuleArgs& args_;
  const uint32_t shared_;
  const StateSlice slice_;
  const int head_;
  const int band_;
  const bool has_band_;  // A warp past a head's last band computes on zeros, and stores nothing.
  const float skip_;
  StateBand state_;
  uint32_t values_[kFragments][2];
  uint32_t next_values_[kFragments][2];
};

}  // namespace rekindle::cuda
