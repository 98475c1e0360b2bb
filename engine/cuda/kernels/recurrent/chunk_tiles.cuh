// The operands of the two kernels of a prefill, in shared memory and in registers.
#pragma once

#include "engine/cuda/kernels/recurrent/state.cuh"

namespace rekindle::cuda {

// A tile has a row for each token of a chunk. It is cut into panels of 64 BF16 columns in the
// 128-byte swizzle, which both ldmatrix and wgmma read without bank conflicts.
inline constexpr int kChunkPanelBytes = kChunkTokens * 128;
inline constexpr int kKeyTileBytes = kMostKeySize / 64 * kChunkPanelBytes;

// Returns where columns 8 * octet to 8 * octet + 7 of a row lie in a tile.
__device__ __forceinline__ uint32_t TileOffset(int row, int octet) {
  return octet / 8 * kChunkPanelBytes + row * 128 + 16 * ((octet ^ row) % 8);
}

// Starts loading a chunk's keys into a tile, and its queries into the next one. What lies past
// `tokens` rows, or past the key's size, becomes zeros.
__device__ __forceinline__ void LoadKeysAndQueries(const RuleArgs& args, int first_token,
                                                   int tokens, int key_column, uint32_t tile) {
  constexpr int kOctets = kMostKeySize / 8;
  const int octet = Thread() % kOctets;
  for (int row = Thread() / kOctets; row < kChunkTokens; row += Threads() / kOctets) {
    const bool valid = row < tokens && 8 * octet < args.key_size;
    const int64_t at =
        valid ? int64_t{first_token + row} * args.stride + key_column + 8 * octet : 0;
    CopyAsync(tile + TileOffset(row, octet), args.keys + at, valid);
    CopyAsync(tile + kKeyTileBytes + TileOffset(row, octet), args.queries + at, valid);
  }
}

// A matrix of 16 x 16 in BF16, as the left operand of an mma.
struct Square {
  uint32_t at[4];
};

// A chunk has this many rows of squares.
inline constexpr int kChunkSquares = kChunkTokens / 16;

// Returns the number of a square of a lower triangular matrix, as in ChunkRecord.
__host__ __device__ constexpr int SquareNumber(int down, int right) {
  return down * (down + 1) / 2 + right;
}

// Returns the row of a square that this lane names in an ldmatrix.
__device__ __forceinline__ uint32_t SquareRow(uint32_t tile, int down, int right) {
  // Moving by squares is kept apart from the lane's offset, so that the compiler holds only four
  // addresses in registers.
  const uint32_t own = TileOffset(Lane() % 16, Lane() / 16);
  return tile + (own ^ right % 4 * 32) + right / 4 * kChunkPanelBytes + down * 16 * 128;
}

__device__ __forceinline__ Square LoadSquare(uint32_t tile, int down, int right) {
  Square square;
  LoadMatrices(square.at, SquareRow(tile, down, right));
  return square;
}

// Rounds two adjacent fragments of sums.
__device__ __forceinline__ Square PackSquare(const float (&left)[4], const float (&right)[4]) {
  return {{PackBf16(left[0], left[1]), PackBf16(left[2], left[3]), PackBf16(right[0], right[1]),
           PackBf16(right[2], right[3])}};
}

// Adds a * b^T to two adjacent fragments of sums.
__device__ __forceinline__ void AddProduct(float (&left)[4], float (&right)[4], const Square& a,
                                           const Square& b) {
  MultiplyAdd(left, a.at, b.at[0], b.at[2]);
  MultiplyAdd(right, a.at, b.at[1], b.at[3]);
}

}  // namespace rekindle::cuda
