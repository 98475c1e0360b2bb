// Where activations lie in memory. These layouts are the same for every SIMD target.
#pragma once

#include <cstddef>
#include <cstring>

#include "engine/program/weight.h"

namespace rekindle::cpu {

inline constexpr int kCacheLineBytes = 64;

// The left operand of a product is tiled as [rows / 12][columns / 16][12][16]. A kernel then
// reaches all its rows at constant offsets from one pointer and reads memory in order, while each
// chunk of 16 columns of a row still fills one cache line. So the kernel that produces an operand
// can write it in this layout, and nothing is repacked.
inline constexpr int kTileRows = 12;
inline constexpr int kChunkColumns = 16;
inline constexpr int kChunkFloats = kTileRows * kChunkColumns;

// Products compute whole multiples of this many columns, so their operands are padded to it.
inline constexpr int kColumnMultiple = 32;

template <typename T>
constexpr T DivideUp(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T RoundUp(T value, T multiple) {
  return DivideUp(value, multiple) * multiple;
}

template <typename T>
constexpr T RoundDown(T value, T multiple) {
  return value / multiple * multiple;
}

// Returns a column's distance from the start of its row in a tiled matrix, in floats.
constexpr size_t TiledOffset(size_t column) {
  return column / kChunkColumns * kChunkFloats + column % kChunkColumns;
}

// Returns the row of a checkpoint's matrix that one of a product's columns holds, or -1 if the
// column is padding. Gate and up alternate every kChunkColumns columns.
inline int RowOfColumn(const Weight& weight, int column) {
  if (weight.role != WeightRole::kGateUp) return column < weight.rows ? column : -1;
  const int half = weight.rows / 2;
  const int result = column / kColumnMultiple * kChunkColumns + column % kChunkColumns;
  if (result >= half) return -1;
  return column % kColumnMultiple < kChunkColumns ? result : half + result;
}

// A view of a matrix of floats, either tiled or row by row.
struct Rows {
  float* data = nullptr;
  int width = 0;  // A multiple of kChunkColumns.
  bool tiled = false;

  float* Row(size_t row) const {
    if (!tiled) return data + row * width;
    return data + row / kTileRows * kTileRows * width + row % kTileRows * kChunkColumns;
  }
  size_t Offset(size_t column) const { return tiled ? TiledOffset(column) : column; }
  // Returns the columns from `column` on, of a matrix that is not tiled.
  Rows From(int column) const { return {data + column, width, false}; }
};

// Copies one row between matrices of equal width.
inline void CopyRow(const Rows& from, int from_row, const Rows& to, int to_row) {
  const float* source = from.Row(from_row);
  float* destination = to.Row(to_row);
  for (int column = 0; column < from.width; column += kChunkColumns) {
    std::memcpy(destination + to.Offset(column), source + from.Offset(column),
                kChunkColumns * sizeof(float));
  }
}

}  // namespace rekindle::cpu
