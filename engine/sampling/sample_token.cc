// Each filter (min_p, top_k, top_p) keeps the tokens at or above some logit. Together they
// therefore only raise one floor, and nothing has to be sorted. Logits are scanned in runs of
// kRunLength, and a run whose peak, its largest logit, is below the floor is skipped.
#include "engine/sampling/sample_token.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "engine/sampling/counter_random.h"
#include "engine/sampling/logit_scans.h"

namespace rekindle {
namespace {

constexpr size_t kRunLength = 256;
constexpr float kImpossible = -std::numeric_limits<float>::infinity();

size_t RunCount(std::span<const float> logits) {
  return (logits.size() + kRunLength - 1) / kRunLength;
}

std::span<const float> Run(std::span<const float> logits, size_t run) {
  return logits.subspan(run * kRunLength, std::min(kRunLength, logits.size() - run * kRunLength));
}

double Total(std::span<const float> weights) {
  return std::accumulate(weights.begin(), weights.end(), 0.0);
}

double TotalWeight(std::span<const float> logits, const SoftmaxParams& softmax) {
  double total = 0;
  for (size_t run = 0; run < RunCount(logits); ++run) {
    total += SumOfWeights(Run(logits, run), softmax);
  }
  return total;
}

std::vector<float> Between(std::span<const float> logits, float low, float high) {
  std::vector<float> kept;
  KeepLogits(logits, low, high, kept);
  return kept;
}

// Returns the `rank`th largest of `values`, counting from 1. It reorders `values`.
float SelectLargest(std::span<float> values, size_t rank) {
  const auto place = values.begin() + static_cast<ptrdiff_t>(rank - 1);
  std::nth_element(values.begin(), place, values.end(), std::greater());
  return *place;
}

// Returns the first index at which the running sum of `weights` exceeds `target`, and reduces
// `target` by the weights before that index. If rounding leaves the sum short, it returns the last
// index that has any weight.
size_t Locate(std::span<const float> weights, double& target) {
  size_t place = 0;
  double before_place = 0;
  double sum = 0;
  for (size_t i = 0; i < weights.size() && sum <= target; ++i) {
    if (weights[i] == 0) continue;
    place = i;
    before_place = sum;
    sum += weights[i];
  }
  target -= before_place;
  return place;
}

// A view of the logits, with the peak of each run.
class Scores {
 public:
  explicit Scores(std::span<const float> logits) : logits_(logits), peaks_(RunCount(logits)) {
    for (size_t run = 0; run < peaks_.size(); ++run) peaks_[run] = LargestLogit(Run(logits, run));
    peak_ = LargestLogit(peaks_);
  }

  float peak() const { return peak_; }

  Token Likeliest() const {
    if (peak_ == kImpossible) return 0;
    const size_t run = std::ranges::find(peaks_, peak_) - peaks_.begin();
    return static_cast<Token>(std::ranges::find(logits_.subspan(run * kRunLength), peak_) -
                              logits_.begin());
  }

  // Returns the `count` likeliest tokens, the likeliest first.
  std::vector<Token> Ranking(size_t count) const {
    count = std::min(count, logits_.size());
    if (count == 0) return {};
    const float floor = TopKFloor(count, kLowestLogit);
    std::vector<Token> tokens;
    for (size_t run = 0; run < peaks_.size(); ++run) {
      if (peaks_[run] < floor) continue;
      auto token = static_cast<Token>(run * kRunLength);
      for (const float logit : Run(logits_, run)) {
        if (logit >= floor) tokens.push_back(token);
        ++token;
      }
    }
    std::ranges::stable_sort(tokens, std::greater(), [&](Token token) { return logits_[token]; });
    for (Token token = 0; tokens.size() < count; ++token) {
      if (!(logits_[token] >= floor)) tokens.push_back(token);  // Impossible tokens fill the list.
    }
    tokens.resize(count);
    return tokens;
  }

  // Returns the `k`th largest logit, or `floor` if that is higher.
  float TopKFloor(size_t k, float floor) const {
    if (k <= peaks_.size()) {  // The k highest peaks are k logits, so they bound the search.
      std::vector<float> peaks = peaks_;
      floor = std::max(floor, SelectLargest(peaks, k));
    }
    std::vector<float> kept = AtLeast(floor);
    return k <= kept.size() ? SelectLargest(kept, k) : floor;
  }

  // Returns the highest floor that keeps at least `share` of the weight.
  float TopPFloor(float share, const SoftmaxParams& softmax) const {
    double wanted = share * Total(RunWeights(softmax));
    // This is a quickselect by weight. `open` holds the logits that may still raise `floor`, and
    // `wanted` leaves out the weight of the logits above those.
    auto [floor, open] = Shortlist(wanted, softmax);
    while (!open.empty() && floor != peak_) {
      const float pivot = open[CounterRandom(0).At(open.size()) % open.size()];
      const std::vector<float> upper = Between(open, pivot, peak_);
      const double weight = TotalWeight(upper, softmax);
      if (weight >= wanted) {
        floor = pivot;
        open = Between(upper, std::nextafter(pivot, peak_), peak_);
      } else {
        wanted -= weight;
        open = Between(open, softmax.floor, std::nextafter(pivot, kImpossible));
      }
    }
    return floor;
  }

  Token Pick(float uniform, const SoftmaxParams& softmax) const {
    const std::vector<float> run_weights = RunWeights(softmax);
    double target = uniform * Total(run_weights);
    const size_t run = Locate(run_weights, target);
    const size_t place = Locate(WeightsOf(Run(logits_, run), softmax), target);
    return static_cast<Token>(run * kRunLength + place);
  }

 private:
  std::vector<float> AtLeast(float floor) const {
    std::vector<float> kept;
    for (size_t run = 0; run < peaks_.size(); ++run) {
      if (peaks_[run] >= floor) KeepLogits(Run(logits_, run), floor, peak_, kept);
    }
    return kept;
  }

  std::vector<float> RunWeights(const SoftmaxParams& softmax) const {
    std::vector<float> weights(peaks_.size());
    for (size_t run = 0; run < peaks_.size(); ++run) {
      if (peaks_[run] >= softmax.floor) weights[run] = SumOfWeights(Run(logits_, run), softmax);
    }
    return weights;
  }

  // Returns a floor and the logits that it keeps. Their weight is at least `wanted`, and they are
  // not many more than that needs.
  std::pair<float, std::vector<float>> Shortlist(double wanted,
                                                 const SoftmaxParams& softmax) const {
    for (const float depth : {3.0F, 6.0F, 9.0F, 12.0F}) {
      const float floor = peak_ - depth * softmax.temperature;
      if (!(floor > softmax.floor)) break;
      std::vector<float> kept = AtLeast(floor);
      if (TotalWeight(kept, softmax) >= wanted) return {floor, std::move(kept)};
    }
    return {softmax.floor, AtLeast(softmax.floor)};
  }

  std::span<const float> logits_;
  std::vector<float> peaks_;
  float peak_ = kImpossible;
};

Token Choose(const Scores& scores, const SampleSpec& sample) {
  if (sample.temperature <= 0 || scores.peak() == kImpossible) return scores.Likeliest();
  SoftmaxParams softmax{.peak = scores.peak(), .temperature = sample.temperature};
  if (sample.min_p > 0) {
    const float floor = scores.peak() + sample.temperature * std::log(std::min(sample.min_p, 1.0F));
    softmax.floor = std::max(softmax.floor, floor);
  }
  if (sample.top_k > 0) softmax.floor = scores.TopKFloor(sample.top_k, softmax.floor);
  if (sample.top_p < 1) softmax.floor = scores.TopPFloor(sample.top_p, softmax);
  return scores.Pick(sample.uniform, softmax);
}

void ApplyMask(std::span<const uint32_t> mask, std::span<float> logits) {
  REKINDLE_CHECK(mask.size() * 32 >= logits.size());
  for (size_t first = 0; first < logits.size(); first += 32) {
    const uint32_t word = mask[first / 32];
    const std::span group = logits.subspan(first, std::min<size_t>(32, logits.size() - first));
    if (word == 0) {
      std::ranges::fill(group, kImpossible);
    } else if (word != ~0U) {
      for (size_t bit = 0; bit < group.size(); ++bit) {
        if ((word >> bit & 1) == 0) group[bit] = kImpossible;
      }
    }
  }
}

// Returns the logits after the edits and the mask. The result is valid until this thread's next
// call.
std::span<const float> Edited(std::span<const float> logits, const SampleSpec& sample) {
  // The buffer is reused, because touching fresh memory would cost more than sampling does.
  thread_local std::vector<float> edited;
  edited.assign(logits.begin(), logits.end());
  for (const LogitEdit& edit : sample.edits) {
    REKINDLE_CHECK(static_cast<size_t>(edit.token) < edited.size());
    float& logit = edited[edit.token];
    logit = logit > 0 ? logit / edit.repetition_penalty : logit * edit.repetition_penalty;
    logit += edit.add;
  }
  if (!sample.mask.empty()) ApplyMask(sample.mask, edited);
  return edited;
}

void AddLogprobs(std::span<const float> logits, int top_count, SampledToken& sampled) {
  const Scores scores(logits);
  const float peak = scores.peak();
  const double log_total = std::log(TotalWeight(logits, {.peak = peak}));
  const auto logprob = [&](Token token) {
    const float logit = logits[token];
    if (!(logit >= kLowestLogit)) return kMinLogprob;
    const double below_peak = logit == peak ? 0 : static_cast<double>(logit) - peak;
    return static_cast<float>(std::max<double>(below_peak - log_total, kMinLogprob));
  };
  sampled.logprob = logprob(sampled.token);
  for (const Token token : scores.Ranking(top_count)) {
    sampled.top.push_back({.token = token, .logprob = logprob(token)});
  }
}

}  // namespace

SampledToken SampleToken(std::span<const float> logits, const SampleSpec& sample) {
  REKINDLE_CHECK(!logits.empty());
  const bool is_edited = !sample.edits.empty() || !sample.mask.empty();
  SampledToken sampled;
  sampled.token = Choose(Scores(is_edited ? Edited(logits, sample) : logits), sample);
  if (sample.top_logprobs) AddLogprobs(logits, *sample.top_logprobs, sampled);
  return sampled;
}

}  // namespace rekindle
