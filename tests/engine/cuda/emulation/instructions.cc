// Layouts follow the PTX ISA's "Matrix Fragments for mma.m16n8k16 with floating point type",
// "Matrix Fragments for mma.m16n8k32", "ldmatrix" and, for wgmma, "Shared Memory Matrix Layout". In
// that manual's terms, `lane / 4` is a lane's groupID, and `lane % 4` is its threadID_in_group.
#include "tests/engine/cuda/emulation/instructions.h"

#include <cuda_fp8.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "engine/bf16.h"
#include "tests/engine/cuda/emulation/thread_blocks.h"

namespace rekindle::emulation {
namespace {

std::atomic<int64_t> bank_conflicts = 0;

// Returns the 16 aligned bytes of shared memory at `address`. If there are none, it records a fault
// and returns null.
char* Resolve(uint32_t address) {
  if (address % 16 != 0 || address < kSharedBase ||
      address - kSharedBase + 16 > SharedBytes().size()) {
    Fault("a shared address is misaligned or out of bounds");
    return nullptr;
  }
  return &SharedBytes()[address - kSharedBase];
}

struct LoadOperands {
  uint32_t* to;
  uint32_t row;
};

template <bool kTransposed>
void LoadForWarp(const WarpOperands& lanes) {
  const auto of = [&](int lane) { return static_cast<LoadOperands*>(lanes[lane]); };
  for (int matrix = 0; matrix < 4; ++matrix) {
    uint16_t elements[8][8];
    unsigned bank_groups = 0;
    for (int row = 0; row < 8; ++row) {
      const uint32_t address = of(8 * matrix + row)->row;
      const char* from = Resolve(address);
      if (from == nullptr) return;
      std::memcpy(elements[row], from, sizeof(elements[row]));
      bank_groups |= 1U << (address / 16 % 8);
    }
    if (bank_groups != 0xff) bank_conflicts += 8 - std::popcount(bank_groups);
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto element = [&](int i) -> uint32_t {
        const int column = 2 * (lane % 4) + i;
        return kTransposed ? elements[column][lane / 4] : elements[lane / 4][column];
      };
      of(lane)->to[matrix] = element(0) | element(1) << 16;
    }
  }
}

struct MmaOperands {
  float* sum;
  const uint32_t* a;
  uint32_t b[2];
};

// Returns element i of a fragment. An even element lies in the lower half of its register.
float Element(const uint32_t* registers, int i) {
  return FloatFromBf16(static_cast<uint16_t>(registers[i / 2] >> (16 * (i % 2))));
}

void Unpack(const uint32_t* registers, int lane, float (&a)[16][16]) {
  for (int i = 0; i < 8; ++i) {
    a[lane / 4 + (i % 4 < 2 ? 0 : 8)][2 * (lane % 4) + i % 2 + (i < 4 ? 0 : 8)] =
        Element(registers, i);
  }
}

// Returns element i of an E4M3 fragment. CUDA's own header gives the codes' values.
float Fp8Element(const uint32_t* registers, int i) {
  static const std::array<float, 256> values = [] {
    std::array<float, 256> all;
    for (int code = 0; code < 256; ++code) {
      all[code] = static_cast<float>(std::bit_cast<__nv_fp8_e4m3>(static_cast<uint8_t>(code)));
    }
    return all;
  }();
  return values[registers[i / 4] >> (8 * (i % 4)) & 0xff];
}

void Unpack(const uint32_t* registers, int lane, float (&a)[16][32]) {
  for (int i = 0; i < 16; ++i) {
    a[lane / 4 + (i % 8 < 4 ? 0 : 8)][4 * (lane % 4) + i % 4 + (i < 8 ? 0 : 16)] =
        Fp8Element(registers, i);
  }
}

// Adds a * b to the warp's sums. `sum_of(lane)` returns a lane's part of them.
template <int kDepth, typename SumOf>
void AddProduct(const float (&a)[16][kDepth], const float (&b)[kDepth][8], SumOf sum_of) {
  float product[16][8] = {};
  for (int k = 0; k < kDepth; ++k) {
    for (int row = 0; row < 16; ++row) {
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float* sum = sum_of(lane);
    for (int i = 0; i < 4; ++i) {
      sum[i] += product[lane / 4 + (i < 2 ? 0 : 8)][2 * (lane % 4) + i % 2];
    }
  }
}

void MultiplyForWarp(const WarpOperands& lanes) {
  const auto of = [&](int lane) { return static_cast<MmaOperands*>(lanes[lane]); };
  float a[16][16];
  float b[16][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    Unpack(of(lane)->a, lane, a);
    for (int i = 0; i < 4; ++i) {
      b[2 * (lane % 4) + i % 2 + (i < 2 ? 0 : 8)][lane / 4] = Element(of(lane)->b, i);
    }
  }
  AddProduct(a, b, [&](int lane) { return of(lane)->sum; });
}

void MultiplyFp8ForWarp(const WarpOperands& lanes) {
  const auto of = [&](int lane) { return static_cast<MmaOperands*>(lanes[lane]); };
  float a[16][32];
  float b[32][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    Unpack(of(lane)->a, lane, a);
    for (int i = 0; i < 8; ++i) {
      b[4 * (lane % 4) + i % 4 + (i < 4 ? 0 : 16)][lane / 4] = Fp8Element(of(lane)->b, i);
    }
  }
  AddProduct(a, b, [&](int lane) { return of(lane)->sum; });
}

struct WgmmaOperands {
  std::span<float[4]> sum;
  const uint32_t* a;
  uint64_t b;
  bool by_rows;
};

uint32_t Field(uint64_t descriptor, int bit) { return (descriptor >> bit & 0x3fff) << 4; }
uint32_t Swizzled(uint32_t address) { return address ^ (address >> 3 & 0x70); }

// Reads eight columns, from 8 * fragment on, of a matrix in the 128-byte swizzle. It returns false
// after a fault.
bool ReadDescribed(uint64_t descriptor, bool by_rows, int fragment, float (&b)[16][8]) {
  const uint32_t start = Field(descriptor, 0);
  const uint32_t leading = Field(descriptor, 16);
  const uint32_t stride = Field(descriptor, 32);
  for (int i = 0; i < 16; ++i) {  // Each pass reads 16 bytes: a row of `b`, or half a column.
    const uint32_t address = start +
                             (by_rows ? fragment / 8 * leading + fragment % 8 * 16 + i / 8 * stride
                                      : fragment * stride + i / 8 * 16) +
                             i % 8 * 128;
    const char* from = Resolve(Swizzled(address));
    if (from == nullptr) return false;
    uint32_t pairs[4];
    std::memcpy(pairs, from, sizeof(pairs));
    for (int j = 0; j < 8; ++j) (by_rows ? b[i][j] : b[i / 8 * 8 + j][i % 8]) = Element(pairs, j);
  }
  return true;
}

// Does the same in E4M3, where a column of `b` always lies in one row of the panel.
bool ReadDescribed(uint64_t descriptor, bool /*by_rows*/, int fragment, float (&b)[32][8]) {
  for (int column = 0; column < 8; ++column) {
    for (int k = 0; k < 32; k += 16) {
      const char* from = Resolve(
          Swizzled(Field(descriptor, 0) + fragment * Field(descriptor, 32) + column * 128 + k));
      if (from == nullptr) return false;
      uint32_t codes[4];
      std::memcpy(codes, from, sizeof(codes));
      for (int i = 0; i < 16; ++i) b[k + i][column] = Fp8Element(codes, i);
    }
  }
  return true;
}

// The depth is 16 for BF16, and 32 for E4M3.
template <int kDepth>
void MultiplyDescribedForWarp(const WarpOperands& lanes) {
  const auto of = [&](int lane) { return static_cast<WgmmaOperands*>(lanes[lane]); };
  float a[16][kDepth];
  for (int lane = 0; lane < kLanes; ++lane) {
    if (of(lane)->b != of(0)->b || of(0)->b >> 46 != 1 << 16) {
      return Fault("wgmma's descriptor differs between lanes, or is not of the 128-byte swizzle");
    }
    Unpack(of(lane)->a, lane, a);
  }
  for (int fragment = 0; fragment < std::ssize(of(0)->sum); ++fragment) {
    float b[kDepth][8];
    if (!ReadDescribed(of(0)->b, of(0)->by_rows, fragment, b)) return;
    AddProduct(a, b, [&](int lane) { return of(lane)->sum[fragment]; });
  }
}

struct ShuffleOperands {
  uint64_t given;
  int mask;
  uint64_t taken;
};

void ShuffleForWarp(const WarpOperands& lanes) {
  const auto of = [&](int lane) { return static_cast<ShuffleOperands*>(lanes[lane % kLanes]); };
  for (int lane = 0; lane < kLanes; ++lane) of(lane)->taken = of(lane ^ of(lane)->mask)->given;
}

}  // namespace

void CpAsync(uint32_t to, const void* from, bool valid) {
  if (reinterpret_cast<uintptr_t>(from) % 16 != 0) return Fault("cp.async's source is misaligned");
  if (char* resolved = Resolve(to)) StartCopy(resolved, valid ? from : nullptr);
}

void LdMatrix(uint32_t (&to)[4], uint32_t row, bool transposed) {
  LoadOperands operands = {to, row};
  RunWarpInstruction(transposed ? LoadForWarp<true> : LoadForWarp<false>, &operands);
}

void Mma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  MmaOperands operands = {sum, a, {b0, b1}};
  RunWarpInstruction(MultiplyForWarp, &operands);
}

void Wgmma(std::span<float[4]> sum, const uint32_t (&a)[4], uint64_t b, bool by_rows, bool adds) {
  if (!adds) {
    for (auto& fragment : sum) std::ranges::fill(fragment, 0.0F);
  }
  WgmmaOperands operands = {sum, a, b, by_rows};
  RunWarpInstruction(MultiplyDescribedForWarp<16>, &operands);
}

void Wgmma(std::span<float[4]> sum, uint64_t a, uint64_t b, bool adds) {
  const uint32_t lane = thread_index.x % kLanes;
  const uint32_t warp = thread_index.x / kLanes % 4;
  uint32_t fragment[4] = {};
  for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t address =
        Field(a, 0) + (2 * warp + i % 2) * Field(a, 32) + lane / 4 * 128 + i / 2 * 16;
    const char* from = Resolve(Swizzled(address));
    if (from != nullptr)
      std::memcpy(&fragment[i], from + lane % 4 * sizeof(uint32_t), sizeof(uint32_t));
  }
  Wgmma(sum, fragment, b, false, adds);
}

void Fp8Mma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  MmaOperands operands = {sum, a, {b0, b1}};
  RunWarpInstruction(MultiplyFp8ForWarp, &operands);
}

void Fp8Wgmma(std::span<float[4]> sum, const uint32_t (&a)[4], uint64_t b, bool adds) {
  if (!adds) {
    for (auto& fragment : sum) std::ranges::fill(fragment, 0.0F);
  }
  WgmmaOperands operands = {sum, a, b, false};
  RunWarpInstruction(MultiplyDescribedForWarp<32>, &operands);
}

uint8_t E4m3FromFloat(float value) {
  return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
}

uint64_t ShuffleButterfly(uint64_t value, int mask) {
  ShuffleOperands operands = {value, mask, 0};
  RunWarpInstruction(ShuffleForWarp, &operands);
  return operands.taken;
}

void SyncWarp() {
  RunWarpInstruction([](const WarpOperands&) {}, nullptr);
}

int64_t BankConflicts() { return bank_conflicts; }

}  // namespace rekindle::emulation
