#include "engine/sampling/make_sample_spec.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "engine/sampling/sample_token.h"

namespace rekindle {
namespace {

constexpr int kVocab = 40;
constexpr float kBan = -std::numeric_limits<float>::infinity();

// Each token's repetition penalty and addend.
using Edits = std::map<Token, std::pair<float, float>>;

SampleSpec SpecAfter(const GenerateRequest& request, const std::vector<Token>& generated) {
  std::vector<uint32_t> mask(request.constraint ? (kVocab + 31) / 32 : 0);
  EXPECT_TRUE(!request.constraint || request.constraint->Allow(generated, mask).ok());
  return MakeSampleSpec(request, generated, static_cast<int>(generated.size()), kVocab, mask);
}

Edits EditsOf(const SampleSpec& sample) {
  Edits edits;
  for (const LogitEdit& edit : sample.edits) {
    EXPECT_TRUE(edits.try_emplace(edit.token, edit.repetition_penalty, edit.add).second);
  }
  return edits;
}

// Allows the last token generated, and the one after it.
class SameOrNext final : public TokenConstraint {
 public:
  Status Allow(std::span<const Token> generated, std::span<uint32_t> mask) override {
    for (const Token t : {generated.back(), generated.back() + 1}) mask[t / 32] |= 1U << (t % 32);
    return OkStatus();
  }
};

TEST(MakeSampleSpecTest, APlainRequestNeedsNoHistoryAndNoEdits) {
  GenerateRequest request;
  request.sampling.temperature = 0.5;
  request.sampling.top_p = 0.75;
  request.sampling.top_k = 7;
  request.sampling.min_p = 0.25;
  request.sampling.top_logprobs = 3;
  request.sampling.stop_tokens = {2};
  EXPECT_FALSE(NeedsHistory(request));
  const SampleSpec sample = MakeSampleSpec(request, {}, 5, kVocab);
  EXPECT_TRUE(sample.edits.empty() && sample.mask.empty());
  EXPECT_EQ(
      std::tuple(sample.temperature, sample.top_p, sample.top_k, sample.min_p, sample.top_logprobs),
      std::tuple(0.5F, 0.75F, 7, 0.25F, 3));
}

TEST(MakeSampleSpecTest, EachPenaltyNeedsHistory) {
  for (const auto penalty : {&SamplingParams::presence_penalty, &SamplingParams::frequency_penalty,
                             &SamplingParams::repetition_penalty}) {
    GenerateRequest request;
    request.sampling.*penalty = 1.5;
    EXPECT_TRUE(NeedsHistory(request));
  }
}

TEST(MakeSampleSpecTest, MergesPenaltiesBiasAndBansIntoOneEditPerToken) {
  GenerateRequest request;
  request.prompt = {1, 1, 2, 6};
  request.sampling.presence_penalty = 0.5;
  request.sampling.frequency_penalty = 0.25;
  request.sampling.repetition_penalty = 2;
  request.sampling.logit_bias = {{3, 10}, {4, -1}, {5, 100}};
  request.sampling.stop_tokens = {5, 6};
  request.sampling.min_tokens = 5;
  EXPECT_EQ(EditsOf(SpecAfter(request, {2, 3, 3, 3})), (Edits{{1, {2, 0}},
                                                              {2, {2, -0.75}},
                                                              {3, {2, 8.75}},
                                                              {4, {1, -1}},
                                                              {5, {1, kBan}},
                                                              {6, {2, kBan}}}));
}

TEST(MakeSampleSpecTest, StopTokensAreBannedUntilMinTokens) {
  GenerateRequest request;
  request.sampling.stop_tokens = {9};
  request.sampling.min_tokens = 3;
  EXPECT_FALSE(NeedsHistory(request));
  EXPECT_EQ(EditsOf(MakeSampleSpec(request, {}, 2, kVocab)), (Edits{{9, {1, kBan}}}));
  EXPECT_EQ(EditsOf(MakeSampleSpec(request, {}, 3, kVocab)), Edits{});
}

TEST(MakeSampleSpecTest, AConstraintThatAllowsOnlyStoppingOverridesMinTokens) {
  GenerateRequest request;
  request.constraint = std::make_shared<SameOrNext>();
  request.sampling.stop_tokens = {32, 33, kVocab - 1};
  request.sampling.min_tokens = 9;
  EXPECT_TRUE(NeedsHistory(request));
  EXPECT_EQ(SpecAfter(request, {31}).mask, (std::vector{1U << 31, 1U}));
  EXPECT_EQ(SpecAfter(request, {31}).edits.size(), 3);
  EXPECT_EQ(SpecAfter(request, {32}).edits.size(), 0);
  // The mask's other bit lies past the end of the vocabulary, so it does not count as a token.
  EXPECT_EQ(SpecAfter(request, {kVocab - 1}).edits.size(), 0);
}

TEST(MakeSampleSpecTest, TheRandomNumberDependsOnSeedAndPositionAlone) {
  GenerateRequest first;
  first.prompt = {1, 2, 3};
  GenerateRequest resumed = first;
  resumed.generated = {4, 5};
  GenerateRequest continued;
  continued.prompt = {9, 9, 9, 9, 9};
  const float uniform = SpecAfter(first, {4, 5}).uniform;
  EXPECT_EQ(SpecAfter(resumed, {4, 5}).uniform, uniform);
  EXPECT_EQ(SpecAfter(continued, {}).uniform, uniform);
  EXPECT_NE(SpecAfter(first, {4}).uniform, uniform);
  first.sampling.seed = uint64_t{1} << 63;
  EXPECT_NE(SpecAfter(first, {4, 5}).uniform, uniform);
}

// Two samples whose seeds or positions differ by one must follow the product distribution.
TEST(MakeSampleSpecTest, NeighbouringSamplesAreIndependentAndFollowTheDistribution) {
  const std::vector<float> chances = {0.1, 0.4, 0.2, 0.3};
  std::vector<float> logits = chances;
  for (float& logit : logits) logit = std::log(logit);
  const auto sample = [&](int seed, int position) {
    GenerateRequest request;
    request.sampling.seed = seed;
    return SampleToken(logits, MakeSampleSpec(request, {}, position, 4)).token;
  };
  constexpr int kPairs = 20'000;
  for (const auto& [seeds, positions] : {std::pair(0, 1), {1, 0}, {1, -1}}) {
    std::vector<int> counts(16);
    for (int i = 0; i < kPairs; ++i) {
      const int seed = 2 * (i % 100);
      const int position = 2 * (i / 100) + 1;
      ++counts[4 * sample(seed, position) + sample(seed + seeds, position + positions)];
    }
    double chi_squared = 0;
    for (int pair = 0; pair < 16; ++pair) {
      const double expected = kPairs * chances[pair / 4] * chances[pair % 4];
      chi_squared += std::pow(counts[pair] - expected, 2) / expected;
    }
    // With 15 degrees of freedom, chance exceeds this once in 1,000 times.
    EXPECT_LT(chi_squared, 37.7);
  }
}

}  // namespace
}  // namespace rekindle
