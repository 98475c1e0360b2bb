// Tests the emulation itself: it must lay out fragments as NVIDIA's own kernels do, and catch the
// faults that it is there to catch.
#include <algorithm>
#include <numeric>

#include "engine/bf16.h"
#include "engine/cuda/module/handles.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/engine/cuda/emulation/bulk_copies.h"
#include "tests/engine/cuda/emulation/instructions.h"
#include "tests/engine/cuda/emulation/thread_blocks.h"
#include "tests/support/status_matchers.h"

namespace rekindle::emulation {
namespace {

using Emulation = EmulatedGpuTest;

int Thread() { return static_cast<int>(thread_index.x); }

// CUTLASS gives a fragment's layout as sizes and strides over the digits of the lane, and then of
// the element. The emulation was written from the PTX manual's different notation, so this is an
// independent check.
int Place(int index, std::initializer_list<std::pair<int, int>> digits) {
  int place = 0;
  for (const auto& [size, stride] : digits) {
    place += index % size * stride;
    index /= size;
  }
  return place;
}

TEST_F(Emulation, MmaHasTheLayoutsOfCutlass) {
  // The matrices are column-major. A is m x k, B is n x k, and C is m x n.
  const auto a = [](int place) { return static_cast<float>(place * place % 13); };
  const auto b = [](int place) { return static_cast<float>(place * place % 17); };
  const auto kernel = [&] {
    uint32_t left[4] = {};
    uint32_t right[2] = {};
    for (int i = 0; i < 8; ++i) {
      const int index = Thread() + kLanes * i;
      const int shift = 16 * (i % 2);
      left[i / 2] |= Bf16FromFloat(a(Place(index, {{4, 32}, {8, 1}, {2, 16}, {2, 8}, {2, 128}})))
                     << shift;
      if (i >= 4) continue;
      right[i / 2] |= Bf16FromFloat(b(Place(index, {{4, 16}, {8, 1}, {2, 8}, {2, 64}}))) << shift;
    }
    float sum[4] = {1, 1, 1, 1};
    Mma(sum, left, right[0], right[1]);
    for (int i = 0; i < 4; ++i) {
      const int place = Place(Thread() + kLanes * i, {{4, 32}, {8, 1}, {2, 16}, {2, 8}});
      float wanted = 1;
      for (int k = 0; k < 16; ++k) wanted += a(place % 16 + 16 * k) * b(place / 16 + 8 * k);
      EXPECT_EQ(sum[i], wanted);
    }
  };
  EXPECT_EQ(RunGrid({1, kLanes, 0}, kernel), "");
}

TEST_F(Emulation, LdMatrixHasTheLayoutsOfCutlass) {
  const auto kernel = [] {
    auto* elements = reinterpret_cast<uint16_t*>(SharedBytes().data());
    std::iota(elements, elements + 256, 0);
    uint32_t plain[4];
    uint32_t transposed[4];
    LdMatrix(plain, kSharedBase + 16 * Thread(), false);
    LdMatrix(transposed, kSharedBase + 16 * Thread(), true);
    for (int i = 0; i < 8; ++i) {
      const int index = Thread() + kLanes * i;
      EXPECT_EQ(plain[i / 2] >> 16 * (i % 2) & 0xffff, Place(index, {{32, 2}, {2, 1}, {4, 64}}));
      EXPECT_EQ(transposed[i / 2] >> 16 * (i % 2) & 0xffff,
                Place(index, {{4, 16}, {8, 1}, {2, 8}, {4, 64}}));
    }
  };
  EXPECT_EQ(RunGrid({1, kLanes, 512}, kernel), "");
}

TEST_F(Emulation, AMissingBarrierOrWaitShows) {
  alignas(16) static constexpr char kOnes[16] = {1};
  const auto ones_seen = [](bool waits, bool meets) {
    int seen = 0;
    const auto kernel = [&] {
      CpAsync(kSharedBase + 16 * Thread(), kOnes, true);
      CommitCopyGroup();
      if (waits) LandCopyGroups(0);
      if (meets) SyncBlock();
      seen += SharedBytes()[16 * (63 - Thread())] == 1 ? 1 : 0;
      LandCopyGroups(0);
    };
    EXPECT_EQ(RunGrid({1, 64, 1024}, kernel), "");
    return seen;
  };
  EXPECT_EQ(ones_seen(true, true), 64);
  EXPECT_LT(ones_seen(true, false), 64);
  EXPECT_LT(ones_seen(false, true), 64);
}

TEST_F(Emulation, StopsAKernelThatBreaksARule) {
  const std::pair<void (*)(), const char*> kernels[] = {
      {[] { Thread() < 32 ? SyncBlock() : void(); }, "part of a thread block"},
      {[] { Thread() != 5 ? SyncWarp() : void(); }, "part of a warp"},
      {[] { CpAsync(kSharedBase + 8, nullptr, false); }, "misaligned or out of bounds"},
      {[] { CpAsync(kSharedBase + 32, nullptr, false); }, "misaligned or out of bounds"},
      {[] { CpAsync(kSharedBase, nullptr, false); }, "in flight"},
      {[] { Defer([] {}), RunDeferred(0); }, "wgmma in flight"},
      {[] { WaitForPhase(kSharedBase, 0); }, "not initialised"},
      {[] { InitBarrier(kSharedBase, 1), WaitForPhase(kSharedBase, 0); }, "part of a thread block"},
      {RequireAwait, "the kernel before"},
      {[] { SharedBytes().data()[32] = 0; }, "past the end"}};
  for (const auto& [kernel, rule] : kernels) {
    EXPECT_NE(RunGrid({1, 64, 32}, kernel).find(rule), std::string::npos) << rule;
  }
}

TEST_F(Emulation, RefusesCallsThatCudaWouldRefuseOrPunish) {
  EXPECT_FALSE(cuda::NewStream().ok()) << "no GPU is selected";
  ASSERT_TRUE(IsOk(cuda::UseGpu(0)));
  const cuda::Stream stream = Must(cuda::NewStream());
  const cuda::DeviceBuffer buffer = Must(cuda::AllocateDevice(4, "a test"));
  int pageable = 0;
  EXPECT_FALSE(cuda::CopyNow(&pageable, buffer.get(), 4, stream.get()).ok());

  ASSERT_EQ(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal), cudaSuccess);
  EXPECT_FALSE(cuda::AllocateDevice(4, "a test").ok());
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(stream.get(), &graph), cudaErrorStreamCaptureInvalidated);
}

}  // namespace
}  // namespace rekindle::emulation
