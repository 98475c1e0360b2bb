#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace rekindle {

// Identifies a class of blocks whose reuse is learned separately from that of other classes.
using ReuseClass = uint16_t;
inline constexpr ReuseClass kAnyClass = 0;

// Estimates, for each class and age, the rate at which idle blocks are reused (their hazard rate),
// and from that what keeping them is worth. The classes form a tree under kAnyClass, and a class
// that has seen little follows its parent. Before anything has been seen, worth falls with age in
// the same way for all classes. Not thread-safe.
class ReuseRates {
 public:
  ReuseRates();

  // Returns the child of `parent` that has `feature`, and creates it at first use. The caller must
  // bound the features, and so the number of classes.
  ReuseClass Child(ReuseClass parent, int feature);
  // Drops the observations of `top` and of the classes under it.
  void Forget(ReuseClass top);

  // Each of these three records an observation for the class and its ancestors. All the blocks of
  // one use together have a weight of 1.
  void AddUse(ReuseClass kind, double block_compute_s);
  void AddReuse(ReuseClass kind, double age_s, double weight);
  // Records that blocks went unused between two ages. If `to_s` is the lesser, that idle time is
  // taken back.
  void AddIdleTime(ReuseClass kind, double from_s, double to_s, double weight);

  // Brings HitDensity() up to date, and then multiplies all observations by `fading`.
  void Refit(double fading);

  // Returns the hit density of a block of this age: its expected hits divided by the seconds that
  // it is expected to be kept, if it is kept for the time that makes this ratio largest. Evicting
  // the block with the lowest density gives the most hits from a given space.
  float HitDensity(ReuseClass kind, double age_s) const;
  // Returns a new block's expected hits, less a charge of `rent` hits for each second that it is
  // kept. It assumes that the block is kept for the time that makes the result largest.
  double Gain(ReuseClass kind, double rent) const;
  // These return the mean time to compute one of the class's blocks, and the number of its uses.
  // In both, older uses count for less.
  float block_compute_s(ReuseClass kind) const { return classes_[kind].block_compute_s; }
  double uses(ReuseClass kind) const { return classes_[kind].uses; }
  int size() const { return static_cast<int>(classes_.size()); }

 private:
  // Ages fall into bins, two for each doubling, up to some weeks.
  static constexpr int kBins = 44;
  using Bins = std::array<float, kBins>;

  struct Class {
    ReuseClass parent = kAnyClass;
    float block_compute_s = 1;
    double uses = 0;
    double compute_s = 0;  // The sum of block_compute_s over those uses.
    Bins density{};
    Bins rate{};
    Bins reuses{};
    Bins idle_s{};
    Bins new_reuses{};  // Refit() moves these two into the fields above, and into the parent's.
    Bins new_idle_s{};
  };

  static int BinOf(double age_s);
  static double StartOf(int bin);
  static void FitRates(Class& kind, const Bins& prior, double prior_reuses);
  static void FitDensity(Class& kind);

  std::vector<Class> classes_;  // A parent comes before its children.
  absl::flat_hash_map<std::pair<ReuseClass, int>, ReuseClass> children_;
};

}  // namespace rekindle
