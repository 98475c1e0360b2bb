#include "engine/kv/retention/reuse_rates.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace rekindle {
namespace {

// These are the numbers of reuses that a class must see before its own observations outweigh its
// parent's rates. kLevelEvidence counts reuses at all ages together, and kShapeEvidence those in
// one bin of ages. The root starts from a fixed guess instead, and needs kRootEvidence in a bin.
constexpr double kLevelEvidence = 8;
constexpr double kShapeEvidence = 10;
constexpr double kRootEvidence = 2;
// A parent never counts for more than this many uses.
constexpr double kPriorUses = 20;

uint32_t BitsOf(double age_s) {
  return std::bit_cast<uint32_t>(static_cast<float>(std::max(age_s, 0.0) + 1));
}

}  // namespace

ReuseRates::ReuseRates() : classes_(1) { Refit(1); }

// The bin is a float's exponent and the first bit of its fraction, so bins start at 0, 0.5, 1, 2,
// 3, 5, 7, 11 seconds and so on.
int ReuseRates::BinOf(double age_s) {
  return std::min(static_cast<int>(BitsOf(age_s) >> 22) - 2 * 127, kBins - 1);
}

double ReuseRates::StartOf(int bin) {
  return static_cast<double>(int64_t{1} << (bin / 2)) * (bin % 2 == 0 ? 1 : 1.5) - 1;
}

// Where the density rises with age, it does so within a bin too. Otherwise the blocks of a bin
// would be evicted from the oldest, and in little room none would reach the age at which it is due.
// It rises in sixteen steps, so that the blocks of a chain have the same density.
float ReuseRates::HitDensity(ReuseClass kind, double age_s) const {
  const Bins& density = classes_[kind].density;
  const int bin = BinOf(age_s);
  if (bin + 1 == kBins || density[bin + 1] <= density[bin]) return density[bin];
  const auto step = static_cast<float>(BitsOf(age_s) >> 18U & 15U);
  return density[bin] + step / 16 * (density[bin + 1] - density[bin]);
}

ReuseClass ReuseRates::Child(ReuseClass parent, int feature) {
  const auto [child, is_new] = children_.try_emplace({parent, feature}, classes_.size());
  if (is_new) {
    const Class& like = classes_[parent];
    classes_.push_back({.parent = parent,
                        .block_compute_s = like.block_compute_s,
                        .density = like.density,
                        .rate = like.rate});
  }
  return child->second;
}

void ReuseRates::Forget(ReuseClass top) {
  std::vector<bool> is_under(classes_.size());
  for (size_t i = top; i < classes_.size(); ++i) {
    Class& kind = classes_[i];
    is_under[i] = i == top || is_under[kind.parent];
    if (is_under[i]) kind = {.parent = kind.parent, .density = classes_[kAnyClass].density};
  }
}

void ReuseRates::AddUse(ReuseClass kind, double block_compute_s) {
  for (;; kind = classes_[kind].parent) {
    classes_[kind].uses += 1;
    classes_[kind].compute_s += block_compute_s;
    if (kind == kAnyClass) return;
  }
}

void ReuseRates::AddReuse(ReuseClass kind, double age_s, double weight) {
  classes_[kind].new_reuses[BinOf(age_s)] += static_cast<float>(weight);
}

void ReuseRates::AddIdleTime(ReuseClass kind, double from_s, double to_s, double weight) {
  if (to_s < from_s) {
    std::swap(from_s, to_s);
    weight = -weight;
  }
  for (int bin = BinOf(from_s); bin < kBins && from_s < to_s; ++bin) {
    const double until_s = std::min(to_s, StartOf(bin + 1));
    classes_[kind].new_idle_s[bin] += static_cast<float>(weight * (until_s - from_s));
    from_s = until_s;
  }
}

void ReuseRates::Refit(double fading) {
  for (size_t i = classes_.size(); i-- > 0;) {
    Class& kind = classes_[i];
    for (int bin = 0; bin < kBins; ++bin) {
      const float reuses = std::exchange(kind.new_reuses[bin], 0);
      const float idle_s = std::exchange(kind.new_idle_s[bin], 0);
      kind.reuses[bin] += reuses;
      kind.idle_s[bin] = std::max(0.0F, kind.idle_s[bin] + idle_s);
      if (i == kAnyClass) continue;
      classes_[kind.parent].new_reuses[bin] += reuses;
      classes_[kind.parent].new_idle_s[bin] += idle_s;
    }
  }

  Bins heavy_tail;
  for (int bin = 0; bin < kBins; ++bin) {
    heavy_tail[bin] = static_cast<float>(0.2 / (StartOf(bin + 1) + 5));
  }
  for (size_t i = 0; i < classes_.size(); ++i) {
    Class& kind = classes_[i];
    const Class& parent = classes_[kind.parent];
    if (i == kAnyClass) {
      FitRates(kind, heavy_tail, kRootEvidence);
    } else if (kind.uses * fading > 0.999 * parent.uses) {
      // The class has had all of its parent's uses, and fitting it would count them twice.
      kind.rate = parent.rate;
    } else {
      FitRates(kind, parent.rate, kShapeEvidence);
    }
    FitDensity(kind);
    kind.block_compute_s =
        static_cast<float>((kind.compute_s + 1e-9 * parent.block_compute_s) / (kind.uses + 1e-9));
    kind.uses *= fading;
    kind.compute_s *= fading;
    for (Bins* seen : {&kind.reuses, &kind.idle_s}) {
      // Tiny values become zero, because they would otherwise fade into subnormal numbers, which
      // are slow.
      for (float& value : *seen) value = value < 1e-9F ? 0 : value * static_cast<float>(fading);
    }
  }
}

double ReuseRates::Gain(ReuseClass kind, double rent) const {
  double gain = 0;  // The gain still to come from a block that has reached the end of `bin`.
  for (int bin = kBins - 1; bin >= 0; --bin) {
    const double rate = classes_[kind].rate[bin];
    const double hits = -std::expm1(-rate * (StartOf(bin + 1) - StartOf(bin)));
    gain = std::max(0.0, hits * (1 - rent / rate) + (1 - hits) * gain);
  }
  return gain;
}

// Each rate is the mean of a gamma posterior. Its prior is `prior`, scaled to match the class's
// reuses over all ages.
void ReuseRates::FitRates(Class& kind, const Bins& prior, double prior_reuses) {
  double seen = kLevelEvidence;
  double expected = kLevelEvidence;
  for (int bin = 0; bin < kBins; ++bin) {
    seen += kind.reuses[bin];
    expected += double{kind.idle_s[bin]} * prior[bin];
  }
  for (int bin = 0; bin < kBins; ++bin) {
    const double guess = prior[bin] * seen / expected;
    const double prior_s =
        std::min(prior_reuses / guess, kPriorUses * (StartOf(bin + 1) - StartOf(bin)));
    kind.rate[bin] =
        static_cast<float>((kind.reuses[bin] + guess * prior_s) / (kind.idle_s[bin] + prior_s));
  }
}

// Works from the greatest age backwards. Each bin is merged with the stretches of ages after it for
// as long as they raise its ratio of hits to time kept.
void ReuseRates::FitDensity(Class& kind) {
  struct Stretch {
    double hits;  // The chance of a hit within the stretch, for a block that reaches it.
    double kept_s;
  };
  std::array<Stretch, kBins> later;
  int count = 0;
  for (int bin = kBins - 1; bin >= 0; --bin) {
    const double hits = -std::expm1(-kind.rate[bin] * (StartOf(bin + 1) - StartOf(bin)));
    Stretch best = {hits, hits / kind.rate[bin]};
    for (; count > 0; --count) {
      const Stretch& next = later[count - 1];
      if (next.hits * best.kept_s <= best.hits * next.kept_s) break;
      const double reaches = 1 - best.hits;
      best = {best.hits + reaches * next.hits, best.kept_s + reaches * next.kept_s};
    }
    later[count++] = best;
    kind.density[bin] = static_cast<float>(best.hits / best.kept_s);
  }
}

}  // namespace rekindle
