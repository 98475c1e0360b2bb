// These kernels run before or after a product, or read a row of a TiledMatrix. Each treats a row by
// itself, and is bound by memory.
#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/products/product_launch.h"
#include "engine/cuda/kernels/products/units.cuh"
#include "engine/cuda/kernels/products/unpack.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kThreads = 128;
constexpr float kLargestE4m3 = 448;
// This floor on a block's largest input keeps the inverse of its scale finite.
constexpr float kLeastMagnitude = 0x1p-60F;

// A warp prepares this many columns of one slot, and issues all of its loads before it stores.
constexpr int kWarpColumns = 2048;
constexpr int kWarps = kThreads / kWarpLanes;

// The slot that a warp prepares. The grid has a warp for each slot that a tile could have.
struct OwnSlot {
  __device__ __forceinline__ explicit OwnSlot(const StageInputsArgs& args) {
    const int index = static_cast<int>(blockIdx.x) * kWarps + Warp();
    tile = index / args.tiles.tile_slots;
    in_tile = index % args.tiles.tile_slots;
    const ExpertTile found = ReadTile(args.tiles, tile);
    if (in_tile >= found.slots) return;
    expert = found.expert;
    slot = found.first_slot + in_tile;
    row = args.in + int64_t{args.slot_rows ? args.slot_rows[slot] : slot} * args.columns;
  }

  int tile;
  int in_tile;
  int expert = 0;
  int slot = 0;
  const Bf16* row = nullptr;  // It is null if the tile lacks this slot.
};

// Returns the first of the `width` columns that this lane takes in a pass.
__device__ __forceinline__ int ColumnOf(int pass, int width) {
  return static_cast<int>(blockIdx.y) * kWarpColumns + (pass * kWarpLanes + Lane()) * width;
}

__global__ void __launch_bounds__(kThreads) GatherInputs(StageInputsArgs args) {
  AwaitPriorKernel();
  const OwnSlot own(args);
  if (own.row == nullptr) return;
  constexpr int kPasses = kWarpColumns / (8 * kWarpLanes);
  uint4 octets[kPasses] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int column = ColumnOf(pass, 8);
    if (column >= args.columns) continue;
    const auto pair = [&](int i) {
      const int2 order =
          *reinterpret_cast<const int2*>(args.input_order + own.expert * args.columns + column + i);
      return own.row[order.x] | uint32_t{own.row[order.y]} << 16;
    };
    octets[pass] = args.input_order == nullptr ? *reinterpret_cast<const uint4*>(own.row + column)
                                               : uint4{pair(0), pair(2), pair(4), pair(6)};
  }
  Bf16* to = static_cast<Bf16*>(args.staged) + int64_t{own.slot} * args.columns;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int column = ColumnOf(pass, 8);
    if (column < args.columns) *reinterpret_cast<uint4*>(to + column) = octets[pass];
  }
}

// Quantises and stores 16 columns. Eight adjacent lanes share a scale.
__device__ __forceinline__ void StoreFp8(const StageInputsArgs& args, const OwnSlot& own,
                                         int column, const Octet& low, const Octet& high) {
  float largest = kLeastMagnitude;
#pragma unroll
  for (int i = 0; i < 8; ++i) largest = fmaxf(largest, fmaxf(fabsf(low.at[i]), fabsf(high.at[i])));
  largest = ReduceLanes(largest, LargestFloat(), 8);

  const int blocks = (args.columns + kFp8Columns - 1) / kFp8Columns;
  const int block = column / kFp8Columns;
  if (block >= blocks) return;
  const int tile_slots = args.tiles.tile_slots;
  char* record = static_cast<char*>(args.staged) +
                 (int64_t{own.tile} * blocks + block) * tile_slots * kFp8SlotBytes;
  const float inverse = __fdividef(kLargestE4m3, largest);
  const auto word = [&](int i) {
    return PackFp8(high.at[i] * inverse, low.at[i] * inverse) |
           PackFp8(high.at[i + 1] * inverse, low.at[i + 1] * inverse) << 16;
  };
  uint4* codes = reinterpret_cast<uint4*>(record + own.in_tile * kFp8Columns);
  codes[(Lane() ^ own.in_tile) % 8] = {word(0), word(2), word(4), word(6)};
  float* scales = reinterpret_cast<float*>(record + tile_slots * kFp8Columns);
  if (Lane() % 8 == 0) scales[own.in_tile] = largest * (1 / kLargestE4m3);
}

__global__ void __launch_bounds__(kThreads) QuantizeInputs(StageInputsArgs args) {
  AwaitPriorKernel();
  const OwnSlot own(args);
  if (own.row == nullptr) return;
  constexpr int kPasses = kWarpColumns / (16 * kWarpLanes);
  Octet octets[kPasses][2] = {};
#pragma unroll
  for (int i = 0; i < 2 * kPasses; ++i) {
    const int column = ColumnOf(i / 2, 16) + i % 2 * 8;
    if (column < args.columns) octets[i / 2][i % 2] = LoadOctet(own.row + column);
  }
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    StoreFp8(args, own, ColumnOf(pass, 16), octets[pass][0], octets[pass][1]);
  }
}

__global__ void __launch_bounds__(kThreads) SumSplits(SumSplitsArgs args) {
  AwaitPriorKernel();
  const int slot = static_cast<int>(blockIdx.x);
  const int row = 4 * (static_cast<int>(blockIdx.y) * kThreads + Thread());
  if (row >= args.width) return;
  const float* from = args.partials + slot * args.width + row;
  float4 sum = {};
#pragma unroll 8
  for (int split = 0; split < args.splits; ++split) {
    const float4 part = *reinterpret_cast<const float4*>(from + split * args.slots * args.width);
    sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
  }
  WithWriter(args.out, slot, row, 0, [&](auto write) { write(true, 0, sum); });
}

__device__ __forceinline__ uint32_t Choose(int index, uint32_t a, uint32_t b, uint32_t c,
                                           uint32_t d) {
  return index < 2 ? (index == 0 ? a : b) : (index == 2 ? c : d);
}

// Four threads share a step. Each unpacks what one of the lanes that hold the token's row would.
template <WeightFormat kFormat>
__global__ void __launch_bounds__(kThreads) EmbedTiled(EmbedTiledArgs args) {
  AwaitPriorKernel();
  const TiledMatrix& table = args.table;
  const int step = (static_cast<int>(blockIdx.y) * kThreads + Thread()) / 4;
  Token token = args.rows[blockIdx.x].token;
  if (token < 0) token = args.sampled_tokens[~token];
  if (step * kStepColumns >= table.columns) return;
  const char* block =
      table.Strip(0, token / kStripRows) + table.BlockOffset(step / BlockSteps(kFormat));
  StepOperands operands;
  UnpackStep<kFormat>(table, block, step % BlockSteps(kFormat),
                      token % kStripRows / 4 * 4 + Thread() % 4, operands);
  float* to = args.residual + int64_t{table.columns} * blockIdx.x;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    // A choice among values keeps the operands in registers, which an index would not.
    const auto of_row = [&](int row) { return operands[row / 2][i / 2][i % 2 * 2 + row % 2]; };
    const uint32_t pair = Choose(token % 4, of_row(0), of_row(1), of_row(2), of_row(3));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int column = step * kStepColumns + 8 * i + 2 * (Thread() % 4) + half;
      if (column >= table.columns) continue;
      to[table.input_order ? table.input_order[column] : column] =
          __uint_as_float(pair >> 16 * half << 16) * table.factor * args.scale;
    }
  }
}

dim3 GridOfSlots(const StageInputsArgs& args) {
  return dim3(args.tiles.count * args.tiles.tile_slots / kWarps,
              CeilDiv(args.columns, kWarpColumns));
}

}  // namespace

cudaError_t LaunchGatherInputs(const StageInputsArgs& args, cudaStream_t stream) {
  return Launch(GatherInputs, GridOfSlots(args), kThreads, 0, stream, args);
}

cudaError_t LaunchQuantizeInputs(const StageInputsArgs& args, cudaStream_t stream) {
  return Launch(QuantizeInputs, GridOfSlots(args), kThreads, 0, stream, args);
}

cudaError_t LaunchSumSplits(const SumSplitsArgs& args, cudaStream_t stream) {
  const dim3 grid(args.slots, CeilDiv(args.width, 4 * kThreads));
  return Launch(SumSplits, grid, kThreads, 0, stream, args);
}

cudaError_t LaunchEmbedTiled(const EmbedTiledArgs& args, int rows, cudaStream_t stream) {
  const auto embed_tiled = WithFormat(
      args.table.format, [](auto constant) { return &EmbedTiled<decltype(constant)::value>; });
  const dim3 grid(rows, CeilDiv(args.table.columns, 8 * kThreads));
  return Launch(embed_tiled, grid, kThreads, 0, stream, args);
}

}  // namespace rekindle::cuda
