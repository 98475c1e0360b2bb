// Multiplies by a TiledMatrix with mma.sync. Each of four warps takes one strip, and all share a
// tile of inputs. Blocks and inputs arrive through a ring of stages in shared memory, by cp.async.
//
// A stage has the inputs first, as [128 bytes of columns][slot] in the 128-byte swizzle, and then
// each warp's block. The rows of slots that a tile lacks are never loaded. What they hold affects
// only their own sums, which are not stored.
#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/products/product_launch.h"
#include "engine/cuda/kernels/products/units.cuh"
#include "engine/cuda/kernels/products/unpack.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kThreads = kWarpProductStrips * kWarpLanes;
constexpr int kRowBytes = 128;
// Every supported GPU lets a thread block have this much, and every stage count below fits it.
constexpr int kMostSharedBytes = 99 * 1024;

template <WeightFormat kFormatOf, int kSlotsOf, bool kFp8Of>
struct Shape {
  static constexpr WeightFormat kFormat = kFormatOf;
  static constexpr int kSlots = kSlotsOf;
  static constexpr bool kFp8 = kFp8Of;  // Whether the inputs are FP8.
  static constexpr int kSteps = BlockSteps(kFormat);
  static constexpr int kCodeBytes = kSteps * StepBytes(kFormat);
  static constexpr int kInputBytes = kSlots * (kFp8 ? kFp8SlotBytes : 2 * kSteps * kStepColumns);
  // A narrow tile waits for memory, so it keeps 24 KiB or more of weights in flight. A wide tile
  // computes on one stage for longer than the next takes to arrive.
  static constexpr int kStages = kSlots == kWideTileSlots ? 2 : kCodeBytes == 2048 ? 4 : 3;

  __host__ __device__ static int StageBytes(const TiledMatrix& matrix) {
    return kInputBytes + kWarpProductStrips * matrix.block_bytes;
  }
};

// Copies this warp's block.
template <typename S>
__device__ __forceinline__ void LoadBlock(const TiledMatrix& matrix, const char* strip, int block,
                                          uint32_t stage) {
  const char* from = strip + matrix.BlockOffset(block) + 16 * Lane();
  const uint32_t to = stage + S::kInputBytes + Warp() * matrix.block_bytes + 16 * Lane();
#pragma unroll
  for (int at = 0; at < S::kCodeBytes; at += 16 * kWarpLanes) CopyAsync(to + at, from + at, true);
  // The scales take at most one more copy from each lane.
  if (S::kFormat != WeightFormat::kFloat && S::kCodeBytes + 16 * Lane() < matrix.block_bytes) {
    CopyAsync(to + S::kCodeBytes, from + S::kCodeBytes, true);
  }
}

// Copies a tile's BF16 inputs. A thread always takes the same 16 bytes of the same few slots.
template <typename S>
class Bf16Loader {
 public:
  __device__ __forceinline__ Bf16Loader(const ProductArgs& args, const Unit& /*unit*/,
                                        const ExpertTile& tile) {
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      const int slot = tile.first_slot + Slot(i);
      rows_[i] = Slot(i) >= tile.slots ? -1 : args.slot_rows ? args.slot_rows[slot] : slot;
    }
  }

  __device__ __forceinline__ void Load(const ProductArgs& args, int block, uint32_t stage) const {
    const int chunk = Thread() % kChunks;
    const int column = 8 * (kChunks * block + chunk);
    const bool is_inside = column < args.matrix.columns;
    const Bf16* from = static_cast<const Bf16*>(args.in) + (is_inside ? column : 0);
    const uint32_t to =
        stage + (chunk / 8 * S::kSlots + Slot(0)) * kRowBytes + 16 * ((chunk ^ Slot(0)) % 8);
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      if (rows_[i] < 0) continue;
      CopyAsync(to + i * kSlotsAtOnce * kRowBytes, from + int64_t{rows_[i]} * args.matrix.columns,
                is_inside);
    }
  }

 private:
  static constexpr int kChunks = S::kSteps * kStepColumns / 8;
  static constexpr int kSlotsAtOnce = kThreads / kChunks;
  static constexpr int kPasses = S::kSlots / kSlotsAtOnce;

  __device__ __forceinline__ static int Slot(int pass) {
    return Thread() / kChunks + pass * kSlotsAtOnce;
  }

  int rows_[kPasses];
};

// Copies a tile's FP8 inputs, which already have a stage's layout.
template <typename S>
class Fp8Loader {
 public:
  __device__ __forceinline__ Fp8Loader(const ProductArgs& /*args*/, const Unit& unit,
                                       const ExpertTile& /*tile*/)
      : tile_(unit.tile) {}

  __device__ __forceinline__ void Load(const ProductArgs& args, int block, uint32_t stage) const {
    const char* from = Fp8Inputs(args, tile_, block);
#pragma unroll
    for (int pass = 0; pass < S::kInputBytes; pass += 16 * kThreads) {
      const int at = pass + 16 * Thread();
      if (at < S::kInputBytes) CopyAsync(stage + at, from + at, true);
    }
  }

 private:
  int tile_;
};

// Loads the operands of eight slots from the `piece`-th 64 bytes of their inputs.
template <typename S>
__device__ __forceinline__ void LoadInputs(uint32_t (&to)[4], uint32_t stage, int piece,
                                           int fragment) {
  const int slot = Lane() % 8;
  const int chunk = piece % 2 * 4 + Lane() / 8;
  LoadMatrices(
      to, stage + (piece / 2 * S::kSlots + 8 * fragment + slot) * kRowBytes + 16 * (chunk ^ slot));
}

// Adds one stage's products to the sums of the first 8 * kUsed slots.
template <typename S, int kUsed>
__device__ __forceinline__ void MultiplyStage(const TiledMatrix& matrix, int stage_offset,
                                              float (&sums)[2][S::kSlots / 8][4]) {
  const uint32_t stage = SharedAddress() + stage_offset;
  const char* inputs = SharedMemory() + stage_offset;
  const char* block = inputs + S::kInputBytes + Warp() * matrix.block_bytes;
  if constexpr (S::kFp8) {
    float products[2][S::kSlots / 8][4] = {};
#pragma unroll
    for (int piece = 0; piece < 2; ++piece) {
      StepOperands codes;  // Here, an operand has the 32 columns of a step.
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        LoadPart<S::kFormat>(matrix, block, 2 * piece + i % 2, i / 2, Lane(), codes[i / 2][i % 2]);
      }
#pragma unroll
      for (int j = 0; j < kUsed; ++j) {
        uint32_t b[4];
        LoadInputs<S>(b, stage, piece, j);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          MultiplyAddFp8(products[i % 2][j], codes[i % 2][i / 2], b[i / 2 * 2], b[i / 2 * 2 + 1]);
        }
      }
    }
#pragma unroll
    for (int f = 0; f < 2; ++f) {
      AddScaled(matrix, block, f, inputs + S::kSlots * kFp8Columns, products[f], sums[f]);
    }
  } else {
#pragma unroll
    for (int step = 0; step < S::kSteps; ++step) {
      StepOperands weights;
      UnpackStep<S::kFormat>(matrix, block, step, Lane(), weights);
#pragma unroll
      for (int j = 0; j < kUsed; ++j) {
        uint32_t b[4];
        LoadInputs<S>(b, stage, step, j);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          MultiplyAdd(sums[i % 2][j], weights[i % 2][i / 2], b[i / 2 * 2], b[i / 2 * 2 + 1]);
        }
      }
    }
  }
}

template <typename S>
__global__ void __launch_bounds__(kThreads, S::kSlots == kWideTileSlots ? 2 : 4)
    WarpProduct(const __grid_constant__ ProductArgs args) {
  const TiledMatrix& matrix = args.matrix;
  const Unit unit = FindUnit<kWarpProductStrips>(args, static_cast<int>(blockIdx.x));
  // No kernel writes weights, so a dense product starts to load them while the prior kernel runs.
  const bool has_experts = args.tiles.table != nullptr;
  if (has_experts) AwaitPriorKernel();
  const ExpertTile tile = ReadTile(args.tiles, unit.tile);
  if (tile.slots == 0) return;
  const char* strip = StripToLoad(matrix, tile.expert, unit.first_strip + Warp());
  const int stage_bytes = S::StageBytes(matrix);
#pragma unroll
  for (int i = 0; i < S::kStages - 1; ++i) {
    const int block = unit.first_block + i;
    if (block >= unit.end_block) break;
    LoadBlock<S>(matrix, strip, block, SharedAddress() + i * stage_bytes);
  }
  if (!has_experts) AwaitPriorKernel();
  const std::conditional_t<S::kFp8, Fp8Loader<S>, Bf16Loader<S>> inputs(args, unit, tile);
#pragma unroll
  for (int i = 0; i < S::kStages - 1; ++i) {
    const int block = unit.first_block + i;
    if (block < unit.end_block) inputs.Load(args, block, SharedAddress() + i * stage_bytes);
    CommitCopies();
  }

  float sums[2][S::kSlots / 8][4] = {};
  int current = 0;
  int vacant = (S::kStages - 1) * stage_bytes;
#pragma unroll 1
  for (int block = unit.first_block; block < unit.end_block; ++block) {
    WaitForCopies<S::kStages - 2>();
    __syncthreads();
    if (const int ahead = block + S::kStages - 1; ahead < unit.end_block) {
      LoadBlock<S>(matrix, strip, ahead, SharedAddress() + vacant);
      inputs.Load(args, ahead, SharedAddress() + vacant);
    }
    CommitCopies();
    if (!S::kFp8 && tile.slots <= S::kSlots / 2) {
      MultiplyStage<S, S::kSlots / 16>(matrix, current, sums);
    } else {
      MultiplyStage<S, S::kSlots / 8>(matrix, current, sums);
    }
    vacant = current;
    current = current == (S::kStages - 1) * stage_bytes ? 0 : current + stage_bytes;
  }
  StoreStrip(args, unit, tile, sums);
}

using Fp8Shape = Shape<WeightFormat::kFp8, kWideTileSlots, true>;

template <typename Visit>
auto WithShape(WeightFormat format, int tile_slots, bool has_fp8_inputs, Visit visit) {
  if (has_fp8_inputs) return visit(Fp8Shape());
  return WithFormat(format, [&](auto constant) {
    constexpr WeightFormat kFormat = decltype(constant)::value;
    if (tile_slots == kWideTileSlots) return visit(Shape<kFormat, kWideTileSlots, false>());
    return visit(Shape<kFormat, kNarrowTileSlots, false>());
  });
}

}  // namespace

cudaError_t PrepareWarpProduct() {
  const auto allow = [](auto shape) {
    return AllowSharedMemory(WarpProduct<decltype(shape)>, kMostSharedBytes);
  };
  for (const WeightFormat format : kAllFormats) {
    for (const int tile_slots : {kNarrowTileSlots, kWideTileSlots}) {
      if (const cudaError_t error = WithShape(format, tile_slots, false, allow)) return error;
    }
  }
  return allow(Fp8Shape());
}

cudaError_t FindCompiledArchitecture(int& result) {
  cudaFuncAttributes compiled = {};
  const cudaError_t error =
      cudaFuncGetAttributes(&compiled, reinterpret_cast<const void*>(WarpProduct<Fp8Shape>));
  result = compiled.ptxVersion;
  return error;
}

int WarpProductSharedBytes(const TiledMatrix& matrix, int tile_slots, bool has_fp8_inputs) {
  return WithShape(matrix.format, tile_slots, has_fp8_inputs,
                   [&](auto shape) { return shape.kStages * shape.StageBytes(matrix); });
}

cudaError_t LaunchWarpProduct(const ProductArgs& args, cudaStream_t stream) {
  const int tile_slots = args.tiles.tile_slots;
  const auto warp_product = WithShape(args.matrix.format, tile_slots, args.has_fp8_inputs,
                                      [](auto shape) { return &WarpProduct<decltype(shape)>; });
  return Launch(warp_product, dim3(CountUnits<kWarpProductStrips>(args)), kThreads,
                WarpProductSharedBytes(args.matrix, tile_slots, args.has_fp8_inputs), stream, args);
}

}  // namespace rekindle::cuda
