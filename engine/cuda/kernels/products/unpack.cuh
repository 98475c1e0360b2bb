// Turns a TiledMatrix's codes into BF16 operands for tensor cores. A code becomes its exact value,
// and is then multiplied by its scale in BF16.
#pragma once

#include <cstdint>
#include <type_traits>

#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/products/tiled_matrix.h"

namespace rekindle::cuda {

// A lane's part of one step: [fragment][16 columns][register]. Register i of fragment f belongs to
// the lane's row 2f + i % 2.
using StepOperands = uint32_t[2][2][4];

// Calls `visit` with the format as a std::integral_constant.
template <typename Visit>
auto WithFormat(WeightFormat format, Visit visit) {
  using enum WeightFormat;
  if (format == kFloat) return visit(std::integral_constant<WeightFormat, kFloat>());
  if (format == kFp8) return visit(std::integral_constant<WeightFormat, kFp8>());
  if (format == kInt8) return visit(std::integral_constant<WeightFormat, kInt8>());
  if (format == kInt4) return visit(std::integral_constant<WeightFormat, kInt4>());
  return visit(std::integral_constant<WeightFormat, kMxfp4>());
}

inline constexpr WeightFormat kAllFormats[] = {WeightFormat::kFloat, WeightFormat::kFp8,
                                               WeightFormat::kInt8, WeightFormat::kInt4,
                                               WeightFormat::kMxfp4};

__device__ __forceinline__ constexpr uint32_t Twice(uint32_t half) { return half * 0x10001; }

// Loads a lane's 16 bytes from one part of a step.
template <WeightFormat kFormat>
__device__ __forceinline__ void LoadPart(const TiledMatrix& matrix, const char* block, int step,
                                         int part, int lane, uint32_t (&words)[4]) {
  const char* codes = block + StepOffset(kFormat, matrix.block_bytes, step);
  const uint4 loaded = reinterpret_cast<const uint4*>(codes)[kWarpLanes * part + lane];
  words[0] = loaded.x;
  words[1] = loaded.y;
  words[2] = loaded.z;
  words[3] = loaded.w;
}

// Loads the scales of a lane's four rows, each in both halves of a register.
template <WeightFormat kFormat>
__device__ __forceinline__ void LoadScales(const char* record, int lane, uint32_t (&scales)[4]) {
  if constexpr (kFormat == WeightFormat::kFp8) {
    const float4 loaded = reinterpret_cast<const float4*>(record)[lane / 4];
    const float each[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int row = 0; row < 4; ++row) scales[row] = PackBf16(each[row], each[row]);
  } else if constexpr (kFormat == WeightFormat::kMxfp4) {
    const uint32_t exponents = reinterpret_cast<const uint32_t*>(record)[lane / 4];
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      scales[row] = __byte_perm(exponents, 0, 0x4040 + 0x0101 * row) << 7;
    }
  } else {
    const uint2 loaded = reinterpret_cast<const uint2*>(record)[lane / 4];
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      scales[row] = __byte_perm(row < 2 ? loaded.x : loaded.y, 0, row % 2 == 0 ? 0x1010 : 0x3232);
    }
  }
}

// In BF16, 128 has a last place of 1. So it turns seven low bits n into 128 + n.
inline constexpr uint32_t kBf16Of128 = 0x4300;
inline constexpr uint32_t kBf16OfOne = 0x3f80;
inline constexpr uint32_t kBf16Sign = 0x8000;

// `zeros` has the zero points of the lane's four rows, a byte each.
__device__ __forceinline__ uint32_t UnpackInt4(uint32_t word, int index, uint32_t zeros, int row) {
  const uint32_t raised = MaskAndSet(word >> 4 * index, Twice(0xf), Twice(kBf16Of128));
  const uint32_t offset = __byte_perm(zeros, (kBf16Sign | kBf16Of128) >> 8, 0x4040 + 0x0101 * row);
  return MultiplyAddPairs(raised, Twice(kBf16OfOne), offset);
}

// Undoes NibbleBits(), leaving the sign in bit 15 and the magnitude in bits 6 to 8.
__device__ __forceinline__ uint32_t UnpackE2m1(uint32_t word, int index) {
  constexpr uint32_t kMagnitude = 7 << 6;
  if (index < 2) return word << 3 * index & Twice(kBf16Sign | kMagnitude);
  const uint32_t magnitude = (index == 2 ? word >> 3 : word << 6) & Twice(kMagnitude);
  return MaskAndSet(word << (index - 1), Twice(kBf16Sign), magnitude);
}

// These two unpack a word's odd bytes if `index` is 0, and its even bytes if it is 1.
__device__ __forceinline__ uint32_t UnpackE4m3(uint32_t word, int index) {
  const uint32_t magnitude = (index == 0 ? word >> 4 : word << 4) & Twice(0x7f << 4);
  return MaskAndSet(word << 8 * index, Twice(kBf16Sign), magnitude);
}
__device__ __forceinline__ uint32_t UnpackInt8(uint32_t word, int index) {
  const uint32_t bytes = index == 0 ? word >> 8 : word;
  // A byte's sign bit lands in the exponent, so the offset is -256 if it is set and -128 if not.
  const uint32_t offset = MaskAndSet(bytes, Twice(0x80), Twice(kBf16Sign | kBf16Of128));
  return MultiplyAddPairs(MaskAndSet(bytes, Twice(0x7f), Twice(kBf16Of128)), Twice(kBf16OfOne),
                          offset);
}

// Gives the operands of `lane` for one step of a block. They lack the matrix's factor.
template <WeightFormat kFormat>
__device__ __forceinline__ void UnpackStep(const TiledMatrix& matrix, const char* block, int step,
                                           int lane, StepOperands& operands) {
  constexpr int kParts = StepBytes(kFormat) / (16 * kWarpLanes);
  uint32_t words[kParts][4];
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    LoadPart<kFormat>(matrix, block, step, part, lane, words[part]);
  }
  const char* record = block + GroupOffset(kFormat, matrix, step);
  uint32_t scales[4] = {};
  if constexpr (kFormat != WeightFormat::kFloat) LoadScales<kFormat>(record, lane, scales);
  uint32_t zeros = 0x01010101 * kInt4Midpoint;
  if (kFormat == WeightFormat::kInt4 && matrix.has_zeros) {
    zeros = reinterpret_cast<const uint32_t*>(record + kStripRows * ScaleBytes(kFormat))[lane / 4];
  }
#pragma unroll
  for (int operand = 0; operand < 4; ++operand) {
    const int fragment = operand / 2;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = 2 * fragment + i % 2;
      uint32_t& pair = operands[fragment][operand % 2][i];
      if constexpr (kFormat == WeightFormat::kFloat) {
        pair = words[operand][i];
      } else {
        if constexpr (kParts == 1) {
          const uint32_t word = words[0][operand];
          pair = kFormat == WeightFormat::kInt4 ? UnpackInt4(word, i, zeros, row)
                                                : UnpackE2m1(word, i);
        } else {
          const uint32_t word = words[fragment][operand % 2 * 2 + i % 2];
          pair = kFormat == WeightFormat::kInt8 ? UnpackInt8(word, i / 2) : UnpackE4m3(word, i / 2);
        }
        pair = MultiplyAddPairs(pair, scales[row], Twice(kBf16Sign));
      }
    }
  }
}

// Adds one fragment's products of FP8 codes over one block to `sums`, times the scales of their
// rows and of their slots. The block must have one group.
template <int kFragments>
__device__ __forceinline__ void AddScaled(const TiledMatrix& matrix, const char* block,
                                          int fragment, const char* slot_scales,
                                          const float (&products)[kFragments][4],
                                          float (&sums)[kFragments][4]) {
  const char* record = block + GroupOffset(WeightFormat::kFp8, matrix, 0);
  const float2 stored = reinterpret_cast<const float2*>(record)[Lane() / 4 * 2 + fragment];
  const float rows[] = {stored.x * (1 / kFp8Shortfall), stored.y * (1 / kFp8Shortfall)};
#pragma unroll
  for (int j = 0; j < kFragments; ++j) {
    const float2 slots = reinterpret_cast<const float2*>(slot_scales)[4 * j + Lane() % 4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[j][i] += products[j][i] * (i % 2 == 0 ? slots.x : slots.y) * rows[i / 2];
    }
  }
}

}  // namespace rekindle::cuda
