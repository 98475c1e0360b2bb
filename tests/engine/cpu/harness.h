// What the CPU backend's tests share.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <memory>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "engine/check/blocking.h"
#include "engine/cpu/cpu_device.h"
#include "engine/models/example_hybrid.h"
#include "engine/models/example_program.h"
#include "tests/support/status_matchers.h"

namespace rekindle {

// Errors are relative to the largest result. A sum of n terms in single precision is off by about
// 2^-24 * sqrt(n) of that; no sum here has 2,500 terms, and a program has a few in a row.
inline constexpr double kSingleTolerance = 1e-5;
// A key or value may be rounded to the F16 number next to the reference's, 2^-10 of it away, and
// the fallback target truncates all of them. The factor allows for what later layers make of that.
inline constexpr double kHalfTolerance = 8 * 0x1p-10;

// A test of this fixture runs once for each SIMD target.
class TargetTest : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Device> device_ = Must(NewCpuDevice(GetParam()));
};

#define INSTANTIATE_FOR_EACH_TARGET(Suite)                              \
  INSTANTIATE_TEST_SUITE_P(Cpu, Suite, testing::ValuesIn(CpuTargets()), \
                           [](const auto& test) { return test.param; })

// Returns a shape in which no width is a whole number of vectors.
inline ExampleShape RaggedShape(int heads = 6, int kv_heads = 2, int head_size = 16) {
  return {.layers = 2,
          .hidden = 37,
          .intermediate = 53,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .vocab = 71};
}

inline ExampleShape Compact(ExampleShape shape) {
  shape.kv_type = KvType::k8Bit;
  return shape;
}

// Returns one encoding of each kind that the kernels tell apart.
inline std::vector<Encoding> PackedEncodings() {
  using enum WeightFormat;
  return {{kFp8, 64},  {kInt8, 32}, {kInt8, 32, false, true}, {kInt4, 32}, {kInt4, 32, true, true},
          {kMxfp4, 32}};
}

// Returns a model whose matrices and tables all have `encoding`. With experts, it has a shared one.
inline ExampleShape EncodedShape(const Encoding& encoding, bool has_experts) {
  return {.layers = 2,
          .hidden = 96,
          .intermediate = 64,
          .heads = 4,
          .kv_heads = 2,
          .head_size = 16,
          .vocab = 71,
          .qkv_bias = true,
          .scaled = true,
          .experts = has_experts ? 7 : 0,
          .chosen_experts = 3,
          .expert_width = 32,
          .matrices = encoding,
          .tables = encoding};
}

// Returns a shape whose sizes are as uneven as its family allows. Its state takes several pages,
// and its convolution several pieces, of which the last is partly filled.
inline HybridShape RaggedHybrid(HybridFamily family) {
  return {.family = family,
          .hidden = 37,
          .intermediate = 21,
          .vocab = 71,
          .heads = 6,
          .kv_heads = 1,
          .head_size = 64,
          .window_tokens = 70,
          .window_kv_heads = 2,
          .window_head_size = 48,
          .state = {.heads = 6, .key_heads = 2, .key_size = 16, .value_size = 48, .conv_taps = 4},
          .experts = 5};
}

inline BackendLimits RoomyLimits(int threads) {
  return {.blocks = 64,
          .step_tokens = 2048,
          .step_slices = 256,
          .context_tokens = 2048,
          .threads = threads};
}

inline std::vector<Token> RandomTokens(int count, int vocab, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % vocab);
  return tokens;
}

inline std::vector<BlockId> BlockRange(BlockId first, int count) {
  std::vector<BlockId> blocks(count);
  std::iota(blocks.begin(), blocks.end(), first);
  return blocks;
}

// Returns a slice that computes tokens [begin, end) of a sequence, and samples greedily.
inline Slice SliceOf(const std::vector<Token>& tokens, int begin, int end,
                     const std::vector<BlockId>& blocks) {
  Slice slice;
  slice.position = begin;
  slice.tokens.assign(tokens.begin() + begin, tokens.begin() + end);
  slice.blocks = blocks;
  slice.sample.emplace();
  return slice;
}

// Is like SliceOf() for any model. The sequence has the pages from 0 on.
inline Slice PagedSliceOf(const Model& model, const std::vector<Token>& tokens, int begin,
                          int end) {
  Slice slice = SliceOf(tokens, begin, end, {});
  AssignPages(model.program.kv.shape(), slice);
  return slice;
}

// The tolerance is relative to the largest expected value.
inline void ExpectRowsClose(const std::vector<float>& actual, std::span<const float> expected,
                            double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  float largest = 0;
  for (const float value : expected) largest = std::max(largest, std::abs(value));
  ASSERT_GT(largest, 0);
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_NEAR(actual[i], expected[i], tolerance * largest) << "element " << i;
  }
}

// Returns a completion callback, and sets `future` to the future that it fulfils.
template <typename Result>
auto Fulfil(std::future<Result>& future) {
  std::promise<Result> promise;
  future = promise.get_future();
  return [promise = std::move(promise)](Result result) mutable {
    promise.set_value(std::move(result));
  };
}

using StepResult = StatusOr<std::vector<SampledToken>>;

inline StepResult RunStep(Backend& backend, std::vector<Slice> slices,
                          std::vector<BlockCopy> copies = {}) {
  std::future<StepResult> result;
  backend.Run({std::move(copies), std::move(slices)}, Fulfil(result));
  return result.get();
}

inline Status ReadBlock(Backend& backend, BlockId block, std::span<std::byte> host) {
  std::future<Status> result;
  backend.CopyToHost(block, host, Fulfil(result));
  return result.get();
}

inline Status WriteBlock(Backend& backend, std::span<const std::byte> host, BlockId block) {
  std::future<Status> result;
  backend.CopyToDevice(host, block, Fulfil(result));
  return result.get();
}

inline int64_t BlockBytes(const Model& model) { return model.program.kv.page_bytes(); }

}  // namespace rekindle
