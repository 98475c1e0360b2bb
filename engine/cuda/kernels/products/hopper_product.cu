// Multiplies by a TiledMatrix with wgmma, on sm_90.
//
// One thread issues the loads into a ring of stages, and eight warps multiply. Each of those takes
// one strip, and unpacks it into the registers of wgmma's left operand. The right operand is the
// tile of inputs in shared memory. A stage has the inputs first, as panels or as one record of FP8,
// and then each warp's block. Its barrier "full" fires when its bytes have arrived, and "empty"
// when all eight warps have read it.
#include <algorithm>

#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/hopper_intrinsics.cuh"
#include "engine/cuda/kernels/products/product_launch.h"
#include "engine/cuda/kernels/products/units.cuh"
#include "engine/cuda/kernels/products/unpack.cuh"

namespace rekindle::cuda {
namespace {

constexpr int kStrips = kHopperProductStrips;
// The loading thread has a whole warp group, so that the group can give its registers to the rest.
constexpr int kThreads = (kStrips + kGroupWarps) * kWarpLanes;
// Together these are the 168 for each thread with which ptxas starts such a kernel.
constexpr int kLoadingRegisters = 24;
constexpr int kMultiplyingRegisters = 240;
constexpr int kSharedBytes = 227 * 1024;
constexpr int kBarrierBytes = 16;

struct Operands {
  PanelMap inputs;  // Only for BF16 inputs.
  ProductArgs args;
  int thread_blocks;
  int input_bytes;
  int stage_bytes;
  int stages;
};

// A thread's position in the ring of stages.
struct Ring {
  __device__ __forceinline__ uint32_t inputs() const {
    return FirstPanel() + stage * operands.stage_bytes;
  }
  __device__ __forceinline__ uint32_t block(int strip) const {
    return inputs() + operands.input_bytes + strip * operands.args.matrix.block_bytes;
  }
  __device__ __forceinline__ uint32_t full() const {
    return FirstPanel() + operands.stages * operands.stage_bytes + kBarrierBytes * stage;
  }
  __device__ __forceinline__ uint32_t empty() const { return full() + 8; }

  __device__ __forceinline__ void Advance() {
    if (++stage < operands.stages) return;
    stage = 0;
    parity ^= 1;
  }

  const Operands& operands;
  int stage = 0;
  uint32_t parity = 0;  // Flips each time that the ring wraps around.
};

__device__ __forceinline__ const char* PointerTo(uint32_t address) {
  return SharedMemory() + (address - SharedAddress());
}

// Calls `visit(unit, tile)` for each of this thread block's units.
template <typename Visit>
__device__ __forceinline__ void ForEachUnit(const Operands& operands, Visit visit) {
  const ProductArgs& args = operands.args;
  for (int index = static_cast<int>(blockIdx.x); index < CountUnits<kStrips>(args);
       index += operands.thread_blocks) {
    const Unit unit = FindUnit<kStrips>(args, index);
    const ExpertTile tile = ReadTile(args.tiles, unit.tile);
    if (tile.slots == 0) return;  // Only padding follows.
    visit(unit, tile);
  }
}

// Starts the loads of one stage. They leave out most of the slots that the tile lacks, whose stale
// inputs affect only their own sums.
template <WeightFormat kFormat, bool kFp8>
__device__ __forceinline__ void LoadStage(const Ring& ring, const Unit& unit,
                                          const ExpertTile& tile, int block) {
  const ProductArgs& args = ring.operands.args;
  const TiledMatrix& matrix = args.matrix;
  const int panel_bytes = args.tiles.tile_slots * kPanelRowBytes;
  const int weight_bytes = kStrips * matrix.block_bytes;
  if constexpr (kFp8) {
    const char* record = Fp8Inputs(args, unit.tile, block);
    const int code_bytes = tile.slots * kFp8Columns;
    const int scale_bytes = ring.operands.input_bytes - panel_bytes;
    ArriveExpecting(ring.full(), weight_bytes + code_bytes + scale_bytes);
    LoadBytes(ring.inputs(), record, code_bytes, ring.full());
    LoadBytes(ring.inputs() + panel_bytes, record + panel_bytes, scale_bytes, ring.full());
  } else {
    constexpr int kPanels = BlockSteps(kFormat) * kStepColumns / kPanelColumns;
    constexpr int kPieceBytes = kWideTileSlots * kPanelRowBytes;
    const int pieces = tile.slots <= kWideTileSlots ? kPanels : 2 * kPanels;
    ArriveExpecting(ring.full(), weight_bytes + pieces * kPieceBytes);
#pragma unroll 1
    for (int i = 0; i < pieces; ++i) {
      LoadPanel(ring.inputs() + i % kPanels * panel_bytes + i / kPanels * kPieceBytes,
                ring.operands.inputs, tile.first_slot + i / kPanels * kWideTileSlots,
                (kPanels * block + i % kPanels) * kPanelColumns, ring.full());
    }
  }
#pragma unroll 1
  for (int i = 0; i < kStrips; ++i) {
    const char* strip = StripToLoad(matrix, tile.expert, unit.first_strip + i);
    LoadBytes(ring.block(i), strip + matrix.BlockOffset(block), matrix.block_bytes, ring.full());
  }
}

template <WeightFormat kFormat, bool kFp8>
__device__ __forceinline__ void Load(Ring ring) {
  ForEachUnit(ring.operands, [&](const Unit& unit, const ExpertTile& tile) {
    for (int block = unit.first_block; block < unit.end_block; ++block, ring.Advance()) {
      WaitForPhase(ring.empty(), ring.parity ^ 1);
      __syncwarp();  // No lane may still be waiting when the stage's next phase can end.
      if (Lane() == 0) LoadStage<kFormat, kFp8>(ring, unit, tile, block);
    }
  });
}

__device__ __forceinline__ void LeaveStage(uint32_t empty, bool has_stage = true) {
  __syncwarp();
  ArriveIf(has_stage && Lane() == 0, empty);
}

// A warp unpacks one step while the tensor cores multiply the one before.
template <WeightFormat kFormat, int kFragments>
__device__ __forceinline__ void MultiplyBf16(Ring& ring, int blocks,
                                             float (&sums)[2][kFragments][4]) {
  const ProductArgs& args = ring.operands.args;
  const int panel_bytes = args.tiles.tile_slots * kPanelRowBytes;
  StepOperands weights[2];
  uint32_t last_empty = 0;
#pragma unroll 1
  for (int block = 0; block < blocks; ++block, ring.Advance()) {
    WaitForPhase(ring.full(), ring.parity);
#pragma unroll
    for (int step = 0; step < BlockSteps(kFormat); ++step) {
      StepOperands& own = weights[step % 2];
      UnpackStep<kFormat>(args.matrix, PointerTo(ring.block(Warp())), step, Lane(), own);
      const uint64_t inputs = DescribePanel(ring.inputs() + step / 2 * panel_bytes) + step % 2 * 4;
      BeginWgmmas(own);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        StartWgmma<false>(sums[i % 2], own[i % 2][i / 2], inputs + i / 2 * 2, true);
      }
      CommitWgmmas();
      WaitForWgmmas<1>();
      if (step == 0) LeaveStage(last_empty, block > 0);
    }
    last_empty = ring.empty();
  }
  WaitForWgmmas<0>(sums);
  LeaveStage(last_empty);
}

// One warp group scales its products while the tensor cores work for the other.
template <int kFragments>
__device__ __forceinline__ void MultiplyFp8(Ring& ring, int blocks,
                                            float (&sums)[2][kFragments][4]) {
  const ProductArgs& args = ring.operands.args;
  float products[kFragments][4];
#pragma unroll 1
  for (int block = 0; block < blocks; ++block, ring.Advance()) {
    WaitForPhase(ring.full(), ring.parity);
    const char* own = PointerTo(ring.block(Warp()));
    const char* slot_scales = PointerTo(ring.inputs() + args.tiles.tile_slots * kFp8Columns);
#pragma unroll
    for (int fragment = 0; fragment < 2; ++fragment) {
      uint32_t codes[4][4];
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        LoadPart<WeightFormat::kFp8>(args.matrix, own, step, fragment, Lane(), codes[step]);
      }
      BeginWgmmas(codes, products);
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        StartFp8Wgmma(products, codes[step], DescribePanel(ring.inputs()) + 2 * step, step > 0);
      }
      CommitWgmmas();
      WaitForWgmmas<0>(products);
      AddScaled(args.matrix, own, fragment, slot_scales, products, sums[fragment]);
      Pin(sums[fragment]);
    }
    LeaveStage(ring.empty());
  }
}

template <WeightFormat kFormat, bool kFp8, int kSlots>
__device__ __forceinline__ void MultiplyUnit(Ring& ring, const Unit& unit, const ExpertTile& tile) {
  float sums[2][kSlots / 8][4] = {};
  Pin(sums);  // If the first wgmma set the sums instead, ptxas would wait for each wgmma in turn.
  if constexpr (kFp8) {
    MultiplyFp8(ring, unit.end_block - unit.first_block, sums);
  } else {
    MultiplyBf16<kFormat>(ring, unit.end_block - unit.first_block, sums);
  }
  StoreStrip(ring.operands.args, unit, tile, sums);
}

template <WeightFormat kFormat, bool kFp8>
__global__ void __launch_bounds__(kThreads, 1)
    HopperProduct(const __grid_constant__ Operands operands) {
  if (Thread() < operands.stages) {
    const Ring own = {operands, Thread()};
    InitBarrier(own.full(), 1);
    InitBarrier(own.empty(), kStrips);
  }
  __syncthreads();
  AwaitPriorKernel();
  Ring ring = {operands};
  if (Warp() >= kStrips) {
    GiveUpRegisters<kLoadingRegisters>();
    if (Warp() == kStrips) Load<kFormat, kFp8>(ring);
    return;
  }
  TakeRegisters<kMultiplyingRegisters>();
  ForEachUnit(operands, [&](const Unit& unit, const ExpertTile& tile) {
    if (tile.slots <= kWideTileSlots) {
      MultiplyUnit<kFormat, kFp8, kWideTileSlots>(ring, unit, tile);
    } else {
      MultiplyUnit<kFormat, kFp8, kHopperTileSlots>(ring, unit, tile);
    }
  });
}

auto KernelFor(WeightFormat format, bool has_fp8_inputs) {
  if (has_fp8_inputs) return &HopperProduct<WeightFormat::kFp8, true>;
  return WithFormat(format,
                    [](auto constant) { return &HopperProduct<decltype(constant)::value, false>; });
}

}  // namespace

cudaError_t PrepareHopperProduct() {
  for (const WeightFormat format : kAllFormats) {
    const cudaError_t error = AllowSharedMemory(KernelFor(format, false), kSharedBytes);
    if (error != cudaSuccess) return error;
  }
  return AllowSharedMemory(KernelFor(WeightFormat::kFp8, true), kSharedBytes);
}

cudaError_t LaunchHopperProduct(const ProductArgs& args, int multiprocessors, cudaStream_t stream) {
  const TiledMatrix& matrix = args.matrix;
  Operands operands = {{}, args, std::min(CountUnits<kStrips>(args), multiprocessors), 0, 0, 0};
  const int slot_bytes =
      args.has_fp8_inputs ? kFp8SlotBytes : 2 * BlockSteps(matrix.format) * kStepColumns;
  operands.input_bytes = args.tiles.tile_slots * slot_bytes;
  operands.stage_bytes =
      CeilDiv(operands.input_bytes + kStrips * matrix.block_bytes, kSwizzleBytes) * kSwizzleBytes;
  operands.stages = (kSharedBytes - kSwizzleBytes) / (operands.stage_bytes + kBarrierBytes);
  if (!args.has_fp8_inputs) {
    const cudaError_t error = MapPanels(operands.inputs, static_cast<const Bf16*>(args.in),
                                        args.tiles.slots, matrix.columns, kWideTileSlots);
    if (error != cudaSuccess) return error;
  }
  const auto hopper_product = KernelFor(matrix.format, args.has_fp8_inputs);
  return Launch(hopper_product, dim3(operands.thread_blocks), kThreads, kSharedBytes, stream,
                operands);
}

}  // namespace rekindle::cuda
