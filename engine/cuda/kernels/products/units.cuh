// Finds a product's units of work, and stores their results.
#pragma once

#include <cstdint>

#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/products/activation.cuh"
#include "engine/cuda/kernels/products/product_launch.h"

namespace rekindle::cuda {

// A dense product's tiles are visited in bands of this many, so that the inputs and the weights
// which are in use at one time stay in the L2 cache. Experts' tiles are visited one by one.
inline constexpr int kBandOfTiles = 16;

struct Unit {
  int tile;
  int first_strip;
  int split;
  int first_block;
  int end_block;
};

template <int kStrips>
__host__ __device__ __forceinline__ int CountUnits(const ProductArgs& args) {
  return args.tiles.count * ((args.matrix.strips + kStrips - 1) / kStrips) * args.splits;
}

template <int kStrips>
__device__ __forceinline__ Unit FindUnit(const ProductArgs& args, int index) {
  const int across = (args.matrix.strips + kStrips - 1) / kStrips * args.splits;
  const int band = args.tiles.table == nullptr ? kBandOfTiles : 1;
  const int top = index / (band * across) * band;
  const int height = min(args.tiles.count - top, band);
  const int in_band = index - top * across;
  const int split = in_band / height % args.splits;
  return {top + in_band % height, in_band / height / args.splits * kStrips, split,
          split * args.matrix.blocks / args.splits, (split + 1) * args.matrix.blocks / args.splits};
}

__device__ __forceinline__ ExpertTile ReadTile(const SlotTiles& tiles, int index) {
  if (tiles.table != nullptr) return tiles.table[index];
  const int first = index * tiles.tile_slots;
  return {0, first, min(tiles.tile_slots, tiles.slots - first)};
}

// Returns a strip for a warp to load. A warp past the matrix's end repeats the last one, and stores
// nothing.
__device__ __forceinline__ const char* StripToLoad(const TiledMatrix& matrix, int expert,
                                                   int strip) {
  return matrix.Strip(expert, min(strip, matrix.strips - 1));
}

// Returns the record of FP8 inputs for one tile and one block.
__device__ __forceinline__ const char* Fp8Inputs(const ProductArgs& args, int tile, int block) {
  return static_cast<const char*>(args.in) +
         (int64_t{tile} * args.matrix.blocks + block) * (args.tiles.tile_slots * kFp8SlotBytes);
}

// Calls `visit(write)`, unless the matrix's rows `row` to `row + 3` lie outside the output.
// `write(exists, i, sums)` turns those rows' sums into outputs of slot `first_slot + i`, if it
// exists. They get the bias of `expert`, unless that is negative.
template <typename Visit>
__device__ __forceinline__ void WithWriter(const ProductOutput& out, int first_slot, int row,
                                           int expert, Visit visit) {
  const int column = out.kind == OutputKind::kGated ? row / 2 : row;
  if (column >= out.width) return;
  const int64_t start = int64_t{first_slot} * out.width + column;
  float bias[4] = {};
  if (out.bias != nullptr && expert >= 0) {
    const Bf16* own = out.bias + expert * out.bias_size;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int index = out.bias_is_gated ? (row + i % 2 * out.bias_size) / 2 + i / 2 : row + i;
      if (row + i < out.bias_size) bias[i] = __uint_as_float(uint32_t{own[index]} << 16);
    }
  }
  const auto finish = [&](float4 sums) -> float4 {
    return {sums.x * out.scale + bias[0], sums.y * out.scale + bias[1],
            sums.z * out.scale + bias[2], sums.w * out.scale + bias[3]};
  };
  if (out.kind == OutputKind::kFloat) {
    visit([&, to = static_cast<float*>(out.data) + start](bool exists, int i, float4 sums) {
      StoreIf(exists, to + int64_t{i} * out.width, finish(sums));
    });
  } else if (out.kind == OutputKind::kBf16) {
    visit([&, to = static_cast<Bf16*>(out.data) + start](bool exists, int i, float4 sums) {
      const float4 x = finish(sums);
      StoreIf(exists, to + int64_t{i} * out.width, uint2{PackBf16(x.x, x.y), PackBf16(x.z, x.w)});
    });
  } else if (out.kind == OutputKind::kSquaredRelu) {
    visit([&, to = static_cast<Bf16*>(out.data) + start](bool exists, int i, float4 sums) {
      const float4 x = finish(sums);
      StoreIf(exists, to + int64_t{i} * out.width,
              uint2{PackBf16(SquaredRelu(x.x), SquaredRelu(x.y)),
                    PackBf16(SquaredRelu(x.z), SquaredRelu(x.w))});
    });
  } else {
    WithGate(out.formula, [&](auto activate) {
      visit([&, to = static_cast<Bf16*>(out.data) + start](bool exists, int i, float4 sums) {
        const float4 x = finish(sums);
        StoreIf(exists, to + int64_t{i} * out.width,
                PackBf16(activate(x.x, x.y), activate(x.z, x.w)));
      });
    });
  }
}

// Stores this warp's sums, which are [the strip's fragment][8 slots][register].
template <int kFragments>
__device__ __forceinline__ void StoreStrip(const ProductArgs& args, const Unit& unit,
                                           const ExpertTile& tile,
                                           const float (&sums)[2][kFragments][4]) {
  const int row = (unit.first_strip + Warp()) * kStripRows + Lane() / 4 * 4;
  const int own_slot = 2 * (Lane() % 4);
  const int first_slot = unit.split * args.tiles.slots + tile.first_slot + own_slot;
  WithWriter(args.out, first_slot, row, unit.split == 0 ? tile.expert : -1, [&](auto write) {
#pragma unroll
    for (int j = 0; j < kFragments; ++j) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        write(8 * j + i < tile.slots - own_slot, 8 * j + i,
              float4{sums[0][j][i], sums[0][j][2 + i], sums[1][j][i], sums[1][j][2 + i]});
      }
    }
  });
}

}  // namespace rekindle::cuda
