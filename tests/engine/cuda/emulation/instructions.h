// Emulates, for the running thread, the PTX instructions that the kernels' intrinsics wrap.
#pragma once

#include <cstdint>
#include <span>

namespace rekindle::emulation {

// A kernel's shared memory starts here, because sm_80 and later reserve the first KiB.
inline constexpr uint32_t kSharedBase = 1024;

void CpAsync(uint32_t to, const void* from, bool valid);
void LdMatrix(uint32_t (&to)[4], uint32_t row, bool transposed);
void Mma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
// These compute the calling warp's 16 rows of a warp group's product.
void Wgmma(std::span<float[4]> sum, const uint32_t (&a)[4], uint64_t b, bool by_rows, bool adds);
void Wgmma(std::span<float[4]> sum, uint64_t a, uint64_t b, bool adds);
// These are the E4M3 forms of Mma() and Wgmma(). Their sums are FP32, which is more precise than a
// GPU's.
void Fp8Mma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void Fp8Wgmma(std::span<float[4]> sum, const uint32_t (&a)[4], uint64_t b, bool adds);
uint8_t E4m3FromFloat(float value);
uint64_t ShuffleButterfly(uint64_t value, int mask);
void SyncWarp();

// Returns how often ldmatrix has read two rows of one matrix from the same banks.
int64_t BankConflicts();

}  // namespace rekindle::emulation
