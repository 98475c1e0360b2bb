// Chooses the kernel, the tiles and the splitting of a product with a TiledMatrix.
#pragma once

#include <cstdint>

#include "engine/cuda/kernels/products/product_launch.h"

namespace rekindle::cuda {

inline constexpr int kMostSplits = 16;
// The partial sums of a split product take at most this much, so that they stay in the L2 cache.
inline constexpr int64_t kMostPartialBytes = int64_t{24} << 20;

struct ProductPlan {
  bool uses_wgmma = false;
  bool has_fp8_inputs = false;
  int tile_slots = 0;
  int tiles = 0;
  int splits = 1;
};

struct ProductPlanner {
  // Returns the size of a tile when `slots` are shared among `experts`, which is 0 for a dense
  // matrix.
  int TileSlots(int slots, int experts) const;

  // With experts, the plan's tiles are those of TileSlots().
  ProductPlan Plan(const TiledMatrix& matrix, int slots, int experts) const;

  // Returns whether large products with this matrix quantise their inputs.
  bool MayUseFp8(const TiledMatrix& matrix) const;

  int compute_capability = 0;
  int multiprocessors = 1;
  bool has_fp8_products = false;
  // If this is not set, no product is split, and the tiles are as large as the slots allow.
  bool spreads_work = true;
};

// Returns the memory that a split product needs for its partial sums.
inline int64_t PartialBytes(const TiledMatrix& matrix, int slots, int splits) {
  return int64_t{splits} * slots * matrix.strips * kStripRows * int64_t{sizeof(float)};
}

}  // namespace rekindle::cuda
