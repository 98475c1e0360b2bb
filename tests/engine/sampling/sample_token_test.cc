#include "engine/sampling/sample_token.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <set>
#include <vector>

namespace rekindle {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Follows SampleSpec's description literally, and returns each token's probability. It sorts, and
// works in double precision.
std::vector<double> NaiveProbabilities(std::vector<float> logits, const SampleSpec& sample) {
  for (const LogitEdit& edit : sample.edits) {
    float& logit = logits[edit.token];
    logit = (logit > 0 ? logit / edit.repetition_penalty : logit * edit.repetition_penalty);
    logit += edit.add;
  }
  for (size_t t = 0; t < logits.size() && !sample.mask.empty(); ++t) {
    if ((sample.mask[t / 32] >> (t % 32) & 1) == 0) logits[t] = -kInfinity;
  }
  const auto peak = std::ranges::max_element(logits);
  std::vector<double> weights(logits.size());
  if (sample.temperature == 0) {
    weights[peak - logits.begin()] = 1;
    return weights;
  }
  for (size_t t = 0; t < logits.size(); ++t) {
    weights[t] = std::exp((double{logits[t]} - *peak) / sample.temperature);
  }
  const auto keep_from = [&](double least) {
    for (double& weight : weights) weight = weight >= least ? weight : 0;
    return std::accumulate(weights.begin(), weights.end(), 0.0);
  };
  std::vector<double> sorted = weights;
  std::sort(sorted.begin(), sorted.end(), std::greater());
  double total = keep_from(sample.min_p);
  if (sample.top_k > 0)
    total = keep_from(sorted[std::min<size_t>(sample.top_k, sorted.size()) - 1]);
  if (sample.top_p < 1) {
    size_t last = 0;
    for (double sum = sorted[0]; sum < sample.top_p * total;) sum += sorted[++last];
    total = keep_from(sorted[last]);
  }
  for (double& weight : weights) weight /= total;
  return weights;
}

template <typename T>
T OneOf(std::mt19937& random, std::initializer_list<T> choices) {
  return std::data(choices)[random() % choices.size()];
}

std::vector<float> RandomLogits(std::mt19937& random, int vocab) {
  std::normal_distribution<float> normal(0, OneOf(random, {0.5F, 2.0F, 6.0F}));
  const bool with_ties = random() % 3 == 0;
  std::vector<float> logits(vocab);
  for (float& logit : logits) logit = with_ties ? std::round(normal(random)) : normal(random);
  return logits;
}

// Returns random settings, whose edits and mask never ban token 0.
SampleSpec RandomSpec(std::mt19937& random, int vocab) {
  SampleSpec sample;
  sample.temperature = OneOf(random, {0.0F, 0.1F, 0.7F, 1.0F, 2.0F});
  sample.min_p = OneOf(random, {0.0F, 0.0F, 0.0F, 0.003F, 0.2F, 1.0F});
  sample.top_k = OneOf(random, {0, 0, 0, 1, 3, 50, 700, 1'000'000});
  sample.top_p = OneOf(random, {1.0F, 1.0F, 0.0F, 0.313F, 0.901F, 0.991F});
  for (Token token = 1; token < vocab && random() % 8 != 0; token += 1 + vocab / 9) {
    sample.edits.push_back({.token = token,
                            .repetition_penalty = OneOf(random, {1.0F, 0.5F, 1.3F}),
                            .add = OneOf(random, {0.0F, 4.0F, -2.0F, -kInfinity})});
  }
  if (random() % 4 == 0) {
    sample.mask.resize((vocab + 31) / 32);
    for (uint32_t& word : sample.mask) word = OneOf(random, {0U, ~0U, uint32_t(random())});
    sample.mask[0] |= 1;
  }
  return sample;
}

// Returns the tokens that evenly spread random numbers select.
std::set<Token> Sampled(const std::vector<float>& logits, SampleSpec sample) {
  std::set<Token> tokens;
  for (int i = 0; i <= 200; ++i) {
    sample.uniform = std::min(static_cast<float>(i) / 200, std::nextafter(1.0F, 0.0F));
    tokens.insert(SampleToken(logits, sample).token);
  }
  return tokens;
}

SampleSpec AtTemperature(float temperature) {
  SampleSpec sample;
  sample.temperature = temperature;
  return sample;
}

// A test of this fixture runs on each SIMD target that this machine has.
class SampleTokenTest : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Simd, SampleTokenTest,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

TEST_P(SampleTokenTest, AgreesWithTheNaiveSampler) {
  // A single-precision exponent of up to 20 is off by about 20 * 2^-24, and so is its weight.
  constexpr double kSlack = 4e-6;
  std::mt19937 random(1);
  for (int trial = 0; trial < 400; ++trial) {
    const int vocab = trial % 100 == 0 ? 49152 : OneOf(random, {1, 2, 17, 255, 256, 257, 2003});
    const std::vector<float> logits = RandomLogits(random, vocab);
    SampleSpec sample = RandomSpec(random, vocab);
    const std::vector<double> chances = NaiveProbabilities(logits, sample);
    std::vector<double> cumulative(vocab);
    std::partial_sum(chances.begin(), chances.end(), cumulative.begin());
    for (int i = 0; i < 20; ++i) {
      sample.uniform = static_cast<float>(random() >> 8) * 0x1p-24F;
      const Token token = SampleToken(logits, sample).token;
      ASSERT_GT(chances.at(token), 0) << "trial " << trial;
      ASSERT_LT(sample.uniform, cumulative[token] + kSlack) << "trial " << trial;
      ASSERT_GE(sample.uniform, cumulative[token] - chances[token] - kSlack) << "trial " << trial;
    }
  }
}

TEST_P(SampleTokenTest, ReportsTheModelsOwnLogprobs) {
  std::mt19937 random(2);
  for (const int vocab : {1, 7, 300, 6000, 6001, 6002}) {
    const std::vector<float> logits = RandomLogits(random, vocab);
    const std::vector<double> chances = NaiveProbabilities(logits, AtTemperature(1));
    std::vector<Token> ranking(vocab);
    std::iota(ranking.begin(), ranking.end(), 0);
    std::ranges::stable_sort(ranking, std::greater(), [&](Token token) { return logits[token]; });

    SampleSpec sample = RandomSpec(random, vocab);
    for (const int count : {0, 1, kMaxTopLogprobs}) {
      sample.top_logprobs = count;
      const SampledToken sampled = SampleToken(logits, sample);
      EXPECT_NEAR(sampled.logprob, std::log(chances[sampled.token]), 1e-5);
      ASSERT_EQ(sampled.top.size(), std::min(count, vocab));
      for (size_t rank = 0; rank < sampled.top.size(); ++rank) {
        EXPECT_EQ(sampled.top[rank].token, ranking[rank]);
        EXPECT_NEAR(sampled.top[rank].logprob, std::log(chances[ranking[rank]]), 1e-5);
      }
    }
  }
}

TEST_P(SampleTokenTest, ABoundaryBelongsToTheNextToken) {
  SampleSpec sample = AtTemperature(1);
  const std::vector<float> logits = {-kInfinity, 3, -kInfinity, 3, -kInfinity};
  EXPECT_EQ(SampleToken(logits, sample).token, 1);
  sample.uniform = 0.5;
  EXPECT_EQ(SampleToken(logits, sample).token, 3);
}

TEST_P(SampleTokenTest, KeepsTiesWithTheLastTokenKept) {
  const std::vector<float> logits = {1, 0, 2, 1, 1};
  SampleSpec sample = AtTemperature(1);
  sample.top_k = 2;
  EXPECT_EQ(Sampled(logits, sample), (std::set{0, 2, 3, 4}));
  sample.top_k = 0;
  sample.top_p = 0.5;
  EXPECT_EQ(Sampled(logits, sample), (std::set{0, 2, 3, 4}));
}

TEST_P(SampleTokenTest, SurvivesAnyValuesUnderEveryFilter) {
  constexpr float kHuge = std::numeric_limits<float>::max();
  for (const float temperature : {0.0F, 1e-44F, 1.0F, 1e30F}) {
    for (int filters = 0; filters < 8; ++filters) {
      SCOPED_TRACE(testing::Message() << temperature << " with filters " << filters);
      SampleSpec sample = AtTemperature(temperature);
      if ((filters & 1) != 0) sample.min_p = 0.1;
      if ((filters & 2) != 0) sample.top_k = 2;
      if ((filters & 4) != 0) sample.top_p = 0.9;
      EXPECT_EQ(Sampled({kNan, -kInfinity, -5, kNan}, sample), std::set{2});
      EXPECT_EQ(Sampled({kNan, -kInfinity, kNan}, sample), std::set{0});
      EXPECT_EQ(Sampled({-kHuge, kHuge}, sample), std::set{1});
      EXPECT_EQ(Sampled({9, kInfinity, kNan, kInfinity}, sample),
                (temperature == 0 ? std::set{1} : std::set{1, 3}));
    }
  }
}

TEST_P(SampleTokenTest, LogprobsAreAlwaysFinite) {
  SampleSpec sample;
  sample.top_logprobs = 4;
  const float half = std::log(0.5F);
  EXPECT_EQ(SampleToken(std::vector<float>{kNan, kInfinity, 1, kInfinity}, sample),
            (SampledToken{1, half, {{1, half}, {3, half}, {2, kMinLogprob}, {0, kMinLogprob}}}));
  EXPECT_EQ(SampleToken(std::vector<float>{-kInfinity, kNan}, sample),
            (SampledToken{0, kMinLogprob, {{0, kMinLogprob}, {1, kMinLogprob}}}));
}

}  // namespace
}  // namespace rekindle
