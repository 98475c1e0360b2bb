// The layout of packed matrices, and of all experts' matrices, on the GPU.
//
// Weights are the left operand of a tensor-core product, and tokens the right one. The weights are
// stored in the order in which a warp's lanes need them, so a lane loads 16 bytes at a time and
// unpacks them straight into operand registers. One layout serves both mma.sync and wgmma.
//
//   strip   32 rows, which belong to one warp. Each expert's rows are padded to whole strips. The
//           rows of a gate and of what it gates alternate.
//   block   128 columns of a strip (64 in BF16), with their scales. Kernels load whole blocks.
//   step    32 columns of a block.
//
// Lane 4g + t holds rows 4g to 4g + 3, and columns 2t, 2t + 1, 2t + 8 and 2t + 9 of every 16. Its
// first two rows are its part of one 16-row fragment, and the other two that of a second. A step is
// an array [part][lane] of 16 bytes, and a lane's 32-bit words run through its parts in this order:
//
//   4 bits    [fragment][16 columns]. A word has the four registers of an operand; see
//             NibbleBits().
//   8 bits    [fragment][16 columns][row]. A word's bytes are columns 2t + 8, 2t, 2t + 9, 2t + 1.
//   BF16      [fragment][16 columns][register].
//
// A packed block is [steps 2 and 3][scales][steps 0 and 1]. If a strip ends after half a block, the
// absent steps take no memory: the block starts early, so that they overlap the previous block.
// Those weights then meet inputs of zero.
//
// A block has the scales of 1, 2 or 4 equal groups of columns. A larger group is repeated in each
// of its blocks. A group's record has a scale for each row, followed by the zero points, if any.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "engine/program/weight.h"

namespace rekindle::cuda {

inline constexpr int kStripRows = 32;
inline constexpr int kStepColumns = 32;

__host__ __device__ constexpr int StepBytes(WeightFormat format) {
  if (format == WeightFormat::kFloat) return 2048;
  return format == WeightFormat::kFp8 || format == WeightFormat::kInt8 ? 1024 : 512;
}

__host__ __device__ constexpr int BlockSteps(WeightFormat format) {
  return format == WeightFormat::kFloat ? 2 : 4;
}

// A stored scale is FP32 for kFp8, a BF16 number's exponent field for kMxfp4, and otherwise BF16.
__host__ __device__ constexpr int ScaleBytes(WeightFormat format) {
  if (format == WeightFormat::kFloat) return 0;
  if (format == WeightFormat::kFp8) return 4;
  return format == WeightFormat::kMxfp4 ? 1 : 2;
}

// An E4M3 or E2M1 code becomes BF16 by moving its bits, which leaves it 2^120 or 2^126 times too
// small. The stored scales make up for that. So that they cannot overflow, they are first divided
// by the matrix's largest, and TiledMatrix::factor restores it.
inline constexpr float kFp8Shortfall = 0x1p120F;

// Returns the bits that a 4-bit code of register `index` takes in its half of a word. The E2M1
// codes are placed so that they need few shifts.
constexpr uint32_t NibbleBits(WeightFormat format, int index, uint32_t code) {
  if (format == WeightFormat::kInt4) return code << 4 * index;
  constexpr int kSignBit[] = {15, 12, 14, 13};
  constexpr int kMagnitudeBit[] = {6, 3, 9, 0};
  return (code >> 3) << kSignBit[index] | (code & 7) << kMagnitudeBit[index];
}

struct TiledMatrix {
  // Returns where a block starts in its strip.
  __host__ __device__ int BlockOffset(int block) const {
    const int last = strip_bytes - block_bytes;
    return block * block_bytes < last ? block * block_bytes : last;
  }
  __host__ __device__ const char* Strip(int expert, int strip) const {
    return data + (int64_t{expert} * strips + strip) * strip_bytes;
  }

  const char* data = nullptr;
  const int* input_order = nullptr;  // As in WeightData. It is null if the inputs keep their order.
  WeightFormat format = WeightFormat::kFloat;
  bool is_gated = false;
  bool has_zeros = false;
  int rows = 0;  // Those of one expert.
  int columns = 0;
  int strips = 0;       // Those of one expert.
  int blocks = 0;       // Those of one strip.
  int group_shift = 0;  // A block's step s belongs to its group s >> group_shift.
  int group_bytes = 0;  // The size of one group's record.
  int block_bytes = 0;
  int strip_bytes = 0;
  float factor = 1;  // It multiplies every weight.
};

// These return where a step's codes and its group's record start in a block.
__host__ __device__ constexpr int StepOffset(WeightFormat format, int block_bytes, int step) {
  return step < 2 ? block_bytes - (2 - step) * StepBytes(format) : (step - 2) * StepBytes(format);
}
__host__ __device__ constexpr int GroupOffset(WeightFormat format, const TiledMatrix& matrix,
                                              int step) {
  return 2 * StepBytes(format) + (step >> matrix.group_shift) * matrix.group_bytes;
}

}  // namespace rekindle::cuda
