// Tests the emulation of the instructions that only the products use. As in emulation_test.cc, the
// layouts are given in CUTLASS's notation, and the matrices are column-major.
#include <gtest/gtest.h>

#include <initializer_list>
#include <utility>

#include "tests/engine/cuda/emulation/bulk_copies.h"
#include "tests/engine/cuda/emulation/instructions.h"
#include "tests/engine/cuda/emulation/thread_blocks.h"

namespace rekindle::emulation {
namespace {

// Returns the place of this thread's element i. `digits` has a size and a stride for each digit of
// the thread's number, and then of the element's.
int PlaceOfElement(int i, std::initializer_list<std::pair<int, int>> digits) {
  int index = static_cast<int>(thread_index.x + block_size.x * i);
  int place = 0;
  for (const auto& [size, stride] : digits) {
    place += index % size * stride;
    index /= size;
  }
  return place;
}

// These small whole numbers are exact in E4M3.
float LeftAt(int place) { return static_cast<float>(place * place % 13); }
float RightAt(int place) { return static_cast<float>(place * place % 17 - 8); }

// Returns an element of the product of a `rows` x 32 left operand and an 8 x 32 right one.
float Fp8ProductAt(int place, int rows) {
  float sum = 0;
  for (int k = 0; k < 32; ++k) {
    sum += LeftAt(place % rows + rows * k) * RightAt(place / rows + 8 * k);
  }
  return sum;
}

void SetCode(uint32_t* registers, int i, float value) {
  registers[i / 4] |= uint32_t{E4m3FromFloat(value)} << 8 * (i % 4);
}

TEST(ProductEmulation, Fp8MmaHasTheLayoutsOfCutlass) {
  const auto kernel = [] {
    uint32_t left[4] = {};
    uint32_t right[2] = {};
    for (int i = 0; i < 16; ++i) {
      SetCode(left, i, LeftAt(PlaceOfElement(i, {{4, 64}, {8, 1}, {4, 16}, {2, 8}, {2, 256}})));
      if (i < 8) SetCode(right, i, RightAt(PlaceOfElement(i, {{4, 32}, {8, 1}, {4, 8}, {2, 128}})));
    }
    float sum[4] = {};
    Fp8Mma(sum, left, right[0], right[1]);
    for (int i = 0; i < 4; ++i) {
      EXPECT_EQ(sum[i], Fp8ProductAt(PlaceOfElement(i, {{4, 32}, {8, 1}, {2, 16}, {2, 8}}), 16));
    }
  };
  EXPECT_EQ(RunGrid({1, kLanes, 0}, kernel), "");
}

TEST(ProductEmulation, Fp8WgmmaHasTheLayoutsOfCutlass) {
  const auto kernel = [] {
    // The right operand is the second 32 columns of a panel.
    for (int place = 0; place < 8 * 32; ++place) {
      const int address = place % 8 * 128 + 32 + place / 8;
      SharedBytes()[address ^ (address >> 7 << 4)] =
          static_cast<char>(E4m3FromFloat(RightAt(place)));
    }
    uint32_t left[4] = {};
    for (int i = 0; i < 16; ++i) {
      SetCode(left, i,
              LeftAt(PlaceOfElement(i, {{4, 256}, {8, 1}, {4, 16}, {4, 64}, {2, 8}, {2, 1024}})));
    }
    float sum[1][4];
    Fp8Wgmma(sum, left, uint64_t{1} << 62 | uint64_t{64} << 32 | (kSharedBase + 32) / 16, false);
    for (int i = 0; i < 4; ++i) {
      const int place = PlaceOfElement(i, {{4, 128}, {8, 1}, {4, 16}, {2, 64}, {2, 8}});
      EXPECT_EQ(sum[0][i], Fp8ProductAt(place, 64));
    }
  };
  EXPECT_EQ(RunGrid({1, 4 * kLanes, 1024}, kernel), "");
}

TEST(ProductEmulation, ABulkCopyArrivesOnlyAtItsBarrier) {
  alignas(16) static constexpr char kSevens[16] = {7};
  const auto kernel = [] {
    constexpr uint32_t kBarrier = kSharedBase + 16;
    if (thread_index.x == 0) {
      InitBarrier(kBarrier, 1);
      ArriveExpecting(kBarrier, 16);
      LoadBytes(kSharedBase, kSevens, 16, kBarrier);
    }
    SyncWarp();
    EXPECT_NE(SharedBytes()[0], 7);
    WaitForPhase(kBarrier, 0);
    EXPECT_EQ(SharedBytes()[0], 7);
  };
  EXPECT_EQ(RunGrid({1, kLanes, 32}, kernel), "");
}

TEST(ProductEmulation, WarpsCannotTakeRegistersThatNoneGaveUp) {
  const auto run = [](int kept) {
    return RunGrid({1, 384, 0}, [kept] {
      const bool takes = thread_index.x < 256;
      SetRegisters(takes ? 240 : kept, takes);
    });
  };
  EXPECT_EQ(run(24), "");
  EXPECT_NE(run(32), "");
}

}  // namespace
}  // namespace rekindle::emulation
