// Declares the kernels that multiply by a TiledMatrix, under the same rules as launch.h.
//
// A slot is a row of a product's output: a token, or one token's choice of an expert. A unit of
// work is one tile of slots, times a few strips of the matrix, over one range of its blocks.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/products/activation_launch.h"
#include "engine/cuda/kernels/products/expert_tiles.h"
#include "engine/cuda/kernels/products/tiled_matrix.h"

namespace rekindle::cuda {

struct SlotTiles {
  const ExpertTile* table;  // If it is null, the slots are cut evenly and all use expert 0.
  int count;
  int tile_slots;
  int slots;
};

enum class OutputKind { kBf16, kFloat, kGated, kSquaredRelu };

// The sums are scaled, then get their bias, and are then activated.
struct ProductOutput {
  void* data;  // [slots][width]
  OutputKind kind;
  int width;
  float scale = 1;
  // [experts][bias_size], in the order that the rows have in the checkpoint. Only the first range
  // of a split product adds it.
  const Bf16* bias = nullptr;
  int bias_size = 0;
  bool bias_is_gated = false;   // Whether the bias is that of a matrix whose rows alternate.
  ActivationFormula formula{};  // Only for kGated.
};

struct ProductArgs {
  TiledMatrix matrix;
  SlotTiles tiles;
  const void* in;        // BF16 [rows][columns], or what LaunchQuantizeInputs() wrote.
  const int* slot_rows;  // The row of `in` that each slot reads. If it is null, slot i reads row i.
  bool has_fp8_inputs;
  // The blocks are cut into this many ranges. Range i writes to the output's rows from i * slots.
  int splits;
  ProductOutput out;
};

// Inputs in FP8 are an array [tile][128 columns] of records. A record has 128 codes for each slot
// of the tile, in the 128-byte swizzle and in the matrix's order of columns, and then an FP32 scale
// for each slot.
inline constexpr int kFp8Columns = 128;
inline constexpr int kFp8SlotBytes = kFp8Columns + sizeof(float);

// The warp product uses mma.sync, and runs on every GPU. A thread block does one unit of work. Only
// wide tiles may have FP8 inputs, and only on sm_89.
inline constexpr int kWarpProductStrips = 4;
inline constexpr int kNarrowTileSlots = 16;
inline constexpr int kWideTileSlots = 64;
cudaError_t PrepareWarpProduct();
// Finds the architecture, such as 89, for which the code that this GPU runs was compiled.
cudaError_t FindCompiledArchitecture(int& result);
int WarpProductSharedBytes(const TiledMatrix& matrix, int tile_slots, bool has_fp8_inputs);
cudaError_t LaunchWarpProduct(const ProductArgs& args, cudaStream_t stream);

// The Hopper product uses wgmma. Its thread blocks keep taking units until all are done. A tile has
// kWideTileSlots or kHopperTileSlots, and `slot_rows` must be null.
inline constexpr int kHopperProductStrips = 8;
inline constexpr int kHopperTileSlots = 128;
cudaError_t PrepareHopperProduct();
cudaError_t LaunchHopperProduct(const ProductArgs& args, int multiprocessors, cudaStream_t stream);

// These two prepare a product's inputs. The first writes BF16 [slots][columns], each slot in its
// expert's order of columns. The second quantises them to FP8, and needs sm_89 or later.
struct StageInputsArgs {
  SlotTiles tiles;
  const Bf16* in;
  const int* slot_rows;    // It may be null.
  const int* input_order;  // [experts][columns]. It may be null, and must be for FP8.
  void* staged;
  int columns;
};
cudaError_t LaunchGatherInputs(const StageInputsArgs& args, cudaStream_t stream);
cudaError_t LaunchQuantizeInputs(const StageInputsArgs& args, cudaStream_t stream);

// Adds up the ranges of a split product, always in the same order, and writes the output. It knows
// no slot's expert, so only a dense product can leave its bias to it.
struct SumSplitsArgs {
  const float* partials;  // [splits][slots][width]
  int splits;
  int slots;
  int width;
  ProductOutput out;
};
cudaError_t LaunchSumSplits(const SumSplitsArgs& args, cudaStream_t stream);

struct EmbedTiledArgs {
  const TokenRow* rows;
  const Token* sampled_tokens;
  TiledMatrix table;
  float* residual;
  float scale;
};
cudaError_t LaunchEmbedTiled(const EmbedTiledArgs& args, int rows, cudaStream_t stream);

}  // namespace rekindle::cuda
