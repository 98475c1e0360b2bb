// Predicts how long a step (one forward pass) takes, and learns that from the steps that ran. A
// slice is the run of consecutive tokens that one request has in a step.
#pragma once

#include <array>
#include <cstdint>

#include "core/cache_shape.h"

namespace rekindle {

// The part of a model's attention that reads only the latest tokens. The default is none of it.
struct AttentionWindow {
  // Takes the window group's share of the work to be its share of a token's KV.
  static AttentionWindow Of(const CacheShape& shape);

  int tokens = 0;
  float share = 0;  // Of the work of attention, while the context fits in the window.
};

// The quantities that a step's time depends on.
struct StepWork {
  int64_t tokens = 0;
  // The context tokens whose KV the one-token slices read. Memory bandwidth limits this work.
  int64_t decode_context = 0;
  // The (query, key) pairs of the longer slices. Arithmetic limits this work.
  int64_t prefill_pairs = 0;

  // Adds a slice of `count` tokens, of which the first is at `position`. A key that is behind
  // `window` counts only for the share of attention that still reads it.
  StepWork& Add(int64_t position, int64_t count, AttentionWindow window = {}) {
    const int64_t unread = window.tokens > 0 ? PairsUnread(position, count, window) : 0;
    tokens += count;
    if (count == 1) {
      decode_context += position - unread;
    } else {
      prefill_pairs += count * position + count * count / 2 - unread;
    }
    return *this;
  }

 private:
  static int64_t PairsUnread(int64_t position, int64_t count, AttentionWindow window);
};

// A step's time as a fixed part, plus a time for each unit of the quantities in StepWork.
struct StepTimeModel {
  double fixed_s = 0;  // This is mostly the reading of the weights, which all slices share.
  double token_s = 0;
  double decode_context_s = 0;
  double prefill_pair_s = 0;
  AttentionWindow window{};  // Work that is timed by this model must be counted with this.

  // Returns the time that `work` adds to a step.
  double MarginalSeconds(const StepWork& work) const {
    return token_s * static_cast<double>(work.tokens) +
           decode_context_s * static_cast<double>(work.decode_context) +
           prefill_pair_s * static_cast<double>(work.prefill_pairs);
  }
  double Seconds(const StepWork& work) const { return fixed_s + MarginalSeconds(work); }
  double SliceSeconds(int64_t position, int64_t count) const {
    return MarginalSeconds(StepWork().Add(position, count, window));
  }
};

// Fits a StepTimeModel to recent steps. It minimises the squares of the relative errors, and keeps
// every term from being negative. Not thread-safe.
class StepTimeFit {
 public:
  explicit StepTimeFit(AttentionWindow window = {}) : model_{.window = window} {}

  void Observe(const StepWork& work, double seconds);
  const StepTimeModel& model() const { return model_; }

 private:
  static constexpr int kTerms = 4;
  // The normal equations; the last column is their right-hand side.
  using Equations = std::array<std::array<double, kTerms + 1>, kTerms>;

  void Refit();

  // Steps that only decode far outnumber the others. Each kind has its own equations, which decay
  // only with steps of that kind, so that a long answer does not erase what is known of prefill.
  Equations decode_{};
  Equations prefill_{};
  int64_t observed_ = 0;
  StepTimeModel model_;
};

}  // namespace rekindle
