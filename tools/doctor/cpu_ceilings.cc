#include "tools/doctor/cpu_ceilings.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>
#include <vector>

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tools/doctor/cpu_ceilings.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rekindle::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Returns how many operations it did.
double MultiplyAndAdd() {
  // This many independent chains hide the latency of two or three arithmetic units.
  constexpr int kChains = 12;
  constexpr int kRounds = 1 << 25;
  const hn::ScalableTag<float> tag;
  volatile float opaque = 0.5F;
  const auto factor = hn::Set(tag, opaque);
  hn::Vec<decltype(tag)> sums[kChains];
#pragma GCC unroll 12
  for (auto& sum : sums) sum = hn::Set(tag, opaque);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
#pragma GCC unroll 12
  for (auto& sum : sums) opaque = hn::GetLane(sum);
  return 2.0 * kChains * kRounds * static_cast<double>(hn::Lanes(tag));
}

// Reads `streams` parts of `memory` side by side, and returns how many bytes it read.
double Read(std::span<const std::byte> memory, size_t streams) {
  constexpr size_t kLine = 64;
  constexpr size_t kAhead = 4096;
  // The parts are shortened, because parts a power of two apart would compete for cache sets.
  const size_t part = (memory.size() / streams / kLine - 37) * kLine;
  const hn::ScalableTag<uint8_t> tag;
  const auto* bytes = reinterpret_cast<const uint8_t*>(memory.data());
  auto all = hn::Zero(tag);
  for (size_t offset = 0; offset < part; offset += kLine) {
    for (size_t at = offset; at < streams * part; at += part) {
      __builtin_prefetch(bytes + at + kAhead);
      all = hn::Or(all, hn::LoadU(tag, bytes + at));
    }
  }
  [[maybe_unused]] volatile uint8_t sink = hn::GetLane(all);
  return static_cast<double>(streams * part);
}

}  // namespace rekindle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rekindle {
namespace {

HWY_EXPORT(MultiplyAndAdd);
HWY_EXPORT(Read);

// Runs `work` on each thread, and returns the sum of its results divided by the elapsed time.
double Rate(int threads, const std::function<double(int thread)>& work) {
  std::vector<double> amounts(threads);
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> running;
    for (int i = 1; i < threads; ++i) running.emplace_back([&, i] { amounts[i] = work(i); });
    amounts[0] = work(0);
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  double total = 0;
  for (const double amount : amounts) total += amount;
  return total / seconds.count();
}

}  // namespace

double MeasureFlopsPerSecond(int threads) {
  return Rate(threads, [](int /*thread*/) { return HWY_DYNAMIC_DISPATCH(MultiplyAndAdd)(); });
}

double MeasureReadBytesPerSecond(std::span<const std::byte> memory, int threads) {
  constexpr int kRepeats = 8;
  const size_t share = memory.size() / threads;
  double best = 0;
  for (const size_t streams : {1, 2, 4}) {
    const auto read_share = [&](int thread) {
      double bytes = 0;
      for (int i = 0; i < kRepeats; ++i) {
        bytes += HWY_DYNAMIC_DISPATCH(Read)(memory.subspan(thread * share, share), streams);
      }
      return bytes;
    };
    best = std::max(best, Rate(threads, read_share));
  }
  return best;
}

}  // namespace rekindle
#endif
