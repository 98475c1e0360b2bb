// Computes the ChunkRecords, whose contents chunk_scan.cuh defines. None depends on the state, so
// all chunks are done at once, and the scan's serial part is left with products alone.
//
// A thread block takes one chunk and one head of keys. Its warps first multiply the queries and the
// keys by the keys, which serves every head that shares them. Each warp then takes those heads one
// at a time, by itself.
#include "engine/cuda/kernels/recurrent/chunk_tiles.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kWarps = kChunkSquares;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kResidentBlocks = 3;
constexpr int kSquares = SquareNumber(kChunkSquares, 0);

// A matrix of 16 x 16 in FP32. Element j of fragment i is in RowOf(j) and ColumnOf(i, j).
struct Sums {
  __device__ __forceinline__ static int RowOf(int j) { return Lane() / 4 + j / 2 * 8; }
  __device__ __forceinline__ static int ColumnOf(int i, int j) {
    return 8 * i + Lane() % 4 * 2 + j % 2;
  }

  // Returns the matrix whose elements are `element(i, j)`.
  template <typename Element>
  __device__ __forceinline__ static Sums Of(Element element) {
    Sums sums;
#pragma unroll
    for (int n = 0; n < 8; ++n) sums.at[n / 4][n % 4] = element(n / 4, n % 4);
    return sums;
  }

  // Adds a * b^T.
  __device__ __forceinline__ Sums& Add(const Square& a, const Square& b) {
    AddProduct(at[0], at[1], a, b);
    return *this;
  }
  __device__ __forceinline__ Square Pack() const { return PackSquare(at[0], at[1]); }

  float at[2][4] = {};
};

// A Sums in shared memory, from which each lane reads only its own part.
struct SharedSums {
  __device__ __forceinline__ void Store(const Sums& sums) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      at[i][Lane()] = {sums.at[i][0], sums.at[i][1], sums.at[i][2], sums.at[i][3]};
    }
  }
  __device__ __forceinline__ Sums Load() const {
    const float4 left = at[0][Lane()];
    const float4 right = at[1][Lane()];
    return {{{left.x, left.y, left.z, left.w}, {right.x, right.y, right.z, right.w}}};
  }

  float4 at[2][kWarpLanes];
};

struct Shared {
  union {
    char tiles[2 * kKeyTileBytes];  // The keys and the queries. Their products replace them.
    struct {
      SharedSums queries[kSquares];
      SharedSums keys[kSquares];
    } products;
  };
  // The factors that turn each token's key and query into the rule's. Only for the delta rule.
  float key_factors[kChunkTokens];
  float query_factors[kChunkTokens];
  // For each warp's head: log2 of the decay up to each token, and the factor of each row of N.
  float2 decays[kWarps][kChunkTokens / 2];
  float2 row_factors[kWarps][kChunkTokens / 2];
};

// Stores UnitFactor() of the diagonal of a warp's square, times `scale`.
__device__ __forceinline__ void StoreUnitFactors(const Sums& squares, float scale, float* to) {
  const int row = Lane() / 4;
  if (Lane() % 4 != row / 2) return;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float diagonal = row % 2 == 0 ? squares.at[i][2 * i] : squares.at[i][2 * i + 1];
    to[16 * Warp() + 8 * i + row] = UnitFactor(diagonal) * scale;
  }
}

// Each warp computes one row of squares of the products with the keys. All threads must call it.
template <bool kIsDelta>
__device__ __forceinline__ void MultiplyByKeys(Shared& shared, int key_size) {
  Sums by_queries[kChunkSquares];
  Sums by_keys[kChunkSquares];
  Sums query_squares;
  Sums key_squares;
#pragma unroll 2
  for (int step = 0; step < key_size / 16; ++step) {
    const Square query = LoadSquare(SharedAddress() + kKeyTileBytes, Warp(), step);
    Square key = {};
    if constexpr (kIsDelta) {
      key = LoadSquare(SharedAddress(), Warp(), step);
      query_squares.Add(query, query);
      key_squares.Add(key, key);
    }
#pragma unroll
    for (int right = 0; right < kChunkSquares; ++right) {
      if (right > Warp()) continue;
      const Square earlier = LoadSquare(SharedAddress(), right, step);
      by_queries[right].Add(query, earlier);
      if constexpr (kIsDelta) by_keys[right].Add(key, earlier);
    }
  }
  __syncthreads();
#pragma unroll
  for (int right = 0; right < kChunkSquares; ++right) {
    if (right > Warp()) continue;
    shared.products.queries[SquareNumber(Warp(), right)].Store(by_queries[right]);
    if constexpr (kIsDelta) shared.products.keys[SquareNumber(Warp(), right)].Store(by_keys[right]);
  }
  if constexpr (kIsDelta) {
    StoreUnitFactors(key_squares, 1, shared.key_factors);
    StoreUnitFactors(query_squares, rsqrtf(static_cast<float>(key_size)), shared.query_factors);
  }
  __syncthreads();
}

// Writes a head's factors, and this warp's arrays in `shared`. A lane has two adjacent tokens.
template <bool kIsDelta>
__device__ __forceinline__ void WriteFactors(const TokenGates (&gates)[2], Shared& shared,
                                             ChunkFactors& to) {
  float earlier = 0;
  float total = gates[0].log2_decay + gates[1].log2_decay;
#pragma unroll
  for (int mask = 1; mask < kWarpLanes; mask *= 2) {
    const float other = ShuffleXor(total, mask);
    if ((Lane() & mask) != 0) earlier += other;
    total += other;
  }
  float decays[2];
  float row_factors[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int token = 2 * Lane() + i;
    const float key_factor = kIsDelta ? shared.key_factors[token] : 1;
    decays[i] = earlier += gates[i].log2_decay;
    row_factors[i] = -gates[i].strength * key_factor * key_factor;
    to.value[token] = gates[i].strength * key_factor;
    to.recall[token] = row_factors[i] * Exp2(earlier);
    to.query[token] = (kIsDelta ? shared.query_factors[token] : 1) * Exp2(earlier);
    to.write[token] = Exp2(total - earlier);
  }
  if (Lane() == 0) to.decay = Exp2(total);
  __syncwarp();  // The lanes may still be reading the last head's arrays.
  shared.decays[Warp()][Lane()] = {decays[0], decays[1]};
  shared.row_factors[Warp()][Lane()] = {row_factors[0], row_factors[1]};
  __syncwarp();
}

// Computes (I - N)^-1 for a strictly lower triangular N, a row of squares at a time.
//
// If the parts A and D of a matrix have their inverses, the part below A and beside D is
// D^-1 * N * A^-1. Within a square, that doubles the size of the inverted parts four times. Every
// intermediate result stays as small as the inverse, whereas the powers of N in a series would grow
// to 1e17 when keys repeat. The products take their right operands transposed, so results are
// computed in both forms.
class Solver {
 public:
  // `left` has the row's squares of N before the diagonal, and `diagonal` has the one on it.
  __device__ __forceinline__ void AddRow(int down, const Square (&left)[kChunkSquares],
                                         const Sums& diagonal, ChunkRecord& record) {
    Sums inverse = Sums::Of([](int i, int j) { return Sums::RowOf(j) == Sums::ColumnOf(i, j); });
    Sums transposed = inverse;
#pragma unroll
    for (int size = 1; size < 16; size *= 2) {
      const Sums between = Sums::Of([&](int i, int j) {
        return (Sums::RowOf(j) ^ Sums::ColumnOf(i, j)) / size == 1 ? diagonal.at[i][j] : 0;
      });
      const Square parts = inverse.Pack();
      const Square product = Sums().Add(transposed.Pack(), between.Pack()).Pack();
      inverse.Add(parts, product);
      transposed.Add(product, parts);
    }
    const Square own = inverse.Pack();
    Store(own, record.solver[SquareNumber(down, down)]);
    transposed_[SquareNumber(down, down)] = transposed.Pack();
#pragma unroll
    for (int right = 0; right < down; ++right) {
      Sums sums;
#pragma unroll
      for (int i = right; i < down; ++i) sums.Add(transposed_[SquareNumber(i, right)], left[i]);
      const Square product = sums.Pack();
      Store(Sums().Add(own, product).Pack(), record.solver[SquareNumber(down, right)]);
      if (down + 1 < kChunkSquares) {
        transposed_[SquareNumber(down, right)] = Sums().Add(product, own).Pack();
      }
    }
  }

  __device__ __forceinline__ static void Store(const Square& square, uint32_t (&to)[4][32]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) to[i][Lane()] = square.at[i];
  }

 private:
  Square transposed_[kSquares];
};

// Writes a head's two matrices.
template <bool kIsDelta>
__device__ __forceinline__ void WriteMatrices(const Shared& shared, ChunkRecord& record) {
  const float* decays = &shared.decays[Warp()]->x;
  const float* row_factors = &shared.row_factors[Warp()]->x;
  Solver solver;
#pragma unroll
  for (int down = 0; down < kChunkSquares; ++down) {
    const auto token_of = [down](int j) { return 16 * down + Sums::RowOf(j); };
    Square left[kChunkSquares];
#pragma unroll
    for (int right = 0; right <= down; ++right) {
      const Sums decay = Sums::Of([&](int i, int j) {
        const float2 pair = shared.decays[Warp()][8 * right + 4 * i + Lane() % 4];
        const bool is_later = right == down && Sums::ColumnOf(i, j) > Sums::RowOf(j);
        return is_later ? 0 : Exp2(decays[token_of(j)] - (j % 2 == 0 ? pair.x : pair.y));
      });
      const Sums queries = shared.products.queries[SquareNumber(down, right)].Load();
      const Sums scores = Sums::Of([&](int i, int j) {
        const float factor = kIsDelta ? shared.query_factors[token_of(j)] : 1;
        return queries.at[i][j] * decay.at[i][j] * factor;
      });
      Solver::Store(scores.Pack(), record.scores[SquareNumber(down, right)]);
      if constexpr (kIsDelta) {
        const Sums keys = shared.products.keys[SquareNumber(down, right)].Load();
        // The solver never reads the diagonal, where N is zero.
        const Sums n = Sums::Of([&](int i, int j) {
          return keys.at[i][j] * decay.at[i][j] * row_factors[token_of(j)];
        });
        left[right] = n.Pack();
        if (right == down) solver.AddRow(down, left, n, record);
      }
    }
  }
}

// blockIdx.x is the head of keys, and blockIdx.y is the chunk.
template <Rule kRule>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) RecordChunks(RuleArgs args) {
  constexpr bool kIsDelta = kRule == Rule::kDelta;
  AwaitPriorKernel();
  const int chunk = static_cast<int>(blockIdx.y);
  const int key_head = static_cast<int>(blockIdx.x);
  const StateSlice slice = args.work.chunks[chunk];
  const int offset = (chunk - slice.first_chunk) * kChunkTokens;
  const int first_token = slice.first_token + offset;
  const int tokens = slice.tokens - offset;
  LoadKeysAndQueries(args, first_token, tokens, key_head * args.key_size, SharedAddress());
  CommitCopies();

  const int group = args.heads / args.key_heads;
  const int end_head = (key_head + 1) * group;
  int head = key_head * group + Warp();
  TokenGates gates[2];
  const auto load_gates = [&](int of_head) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = 2 * Lane() + i;
      const bool exists = token < tokens && of_head < end_head;
      gates[i] = exists ? GatesOf<kRule>(args, first_token + token, of_head) : TokenGates();
    }
  };
  load_gates(head);
  WaitForCopies<0>();
  __syncthreads();
  Shared& shared = *reinterpret_cast<Shared*>(SharedMemory());
  MultiplyByKeys<kIsDelta>(shared, args.key_size);

#pragma unroll 1
  for (; head < end_head; head += kWarps) {
    ChunkRecord& record = args.records[int64_t{chunk} * args.heads + head];
    WriteFactors<kIsDelta>(gates, shared, record.factors);
    load_gates(head + kWarps);
    WriteMatrices<kIsDelta>(shared, record);
  }
}

}  // namespace

cudaError_t LaunchRecordChunks(const RuleArgs& args, cudaStream_t stream) {
  return Launch(
      args.rule == Rule::kDelta ? RecordChunks<Rule::kDelta> : RecordChunks<Rule::kStateSpace>,
      dim3(args.key_heads, args.work.chunk_count), kThreads, sizeof(Shared), stream, args);
}

}  // namespace rekindle::cuda
