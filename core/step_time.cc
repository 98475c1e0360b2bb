#include "core/step_time.h"

#include <algorithm>

namespace rekindle {
namespace {

// A step's weight in the fit halves over the next 35 steps of its kind.
constexpr double kMemory = 0.98;
constexpr int kRefitEvery = 16;

// Solves for the terms whose bit is set in `used`; the others are zero. Fails if the steps seen
// cannot tell those terms apart, or one comes out negative.
template <size_t N>
bool SolveFor(unsigned used, std::array<std::array<double, N + 1>, N> rows,
              std::array<double, N>& terms) {
  const auto uses = [used](size_t term) { return (used >> term & 1) != 0; };
  std::array<double, N> diagonal{};
  for (size_t i = 0; i < N; ++i) diagonal[i] = rows[i][i];
  for (size_t pivot = 0; pivot < N; ++pivot) {
    if (!uses(pivot)) continue;
    if (rows[pivot][pivot] <= 1e-6 * diagonal[pivot]) return false;
    for (size_t row = 0; row < N; ++row) {
      if (row == pivot) continue;
      const double factor = rows[row][pivot] / rows[pivot][pivot];
      for (size_t column = 0; column <= N; ++column) {
        rows[row][column] -= factor * rows[pivot][column];
      }
    }
  }
  for (size_t i = 0; i < N; ++i) terms[i] = uses(i) ? rows[i][N] / rows[i][i] : 0;
  return std::ranges::min(terms) >= 0;
}

}  // namespace

AttentionWindow AttentionWindow::Of(const CacheShape& shape) {
  if (shape.window_pages == 0) return {};
  return {shape.window_tokens, static_cast<float>(shape.window_pages) /
                                   static_cast<float>(shape.window_pages + shape.full_pages)};
}

// The token at position p has p - window.tokens keys behind its window, if that is positive.
int64_t StepWork::PairsUnread(int64_t position, int64_t count, AttentionWindow window) {
  const int64_t first = std::max<int64_t>(0, position - window.tokens);
  const int64_t last = position + count - 1 - window.tokens;
  if (last <= 0) return 0;
  const int64_t pairs = (first + last) * (last - first + 1) / 2;
  return static_cast<int64_t>(double{window.share} * static_cast<double>(pairs));
}

void StepTimeFit::Observe(const StepWork& work, double seconds) {
  if (seconds <= 0) return;
  const std::array<double, kTerms + 1> sample = {
      1 / seconds, static_cast<double>(work.tokens) / seconds,
      static_cast<double>(work.decode_context) / seconds,
      static_cast<double>(work.prefill_pairs) / seconds, 1};
  const bool prefill = work.prefill_pairs > 0;
  Equations& equations = prefill ? prefill_ : decode_;
  for (int row = 0; row < kTerms; ++row) {
    for (int column = 0; column <= kTerms; ++column) {
      equations[row][column] = kMemory * equations[row][column] + sample[row] * sample[column];
    }
  }
  if (++observed_ < kRefitEvery || observed_ % kRefitEvery == 0 || prefill) Refit();
}

// With four terms, trying every subset is the shortest exact way to keep them non-negative.
void StepTimeFit::Refit() {
  Equations all = decode_;
  for (int row = 0; row < kTerms; ++row) {
    for (int column = 0; column <= kTerms; ++column) all[row][column] += prefill_[row][column];
  }
  double most_explained = 0;
  for (unsigned used = 1; used < 1U << kTerms; ++used) {
    std::array<double, kTerms> terms{};
    if (!SolveFor(used, all, terms)) continue;
    double explained = 0;
    for (int i = 0; i < kTerms; ++i) explained += terms[i] * all[i][kTerms];
    // Among equally good fits the first wins, which leaves out the attention terms.
    if (explained <= most_explained * (1 + 1e-9)) continue;
    most_explained = explained;
    model_ = {terms[0], terms[1], terms[2], terms[3], model_.window};
  }
}

}  // namespace rekindle
