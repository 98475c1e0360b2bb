#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace rekindle {

// Numbers a kind of block whose reuse is learned by itself.
using ReuseClass = uint16_t;
inline constexpr ReuseClass kAnyClass = 0;

// For each class and age, the rate at which idle blocks are reused, and so what keeping them is
// worth. Classes form a tree under kAnyClass, and one that has seen little follows its parent.
// Before anything is seen, worth falls with age, alike in all classes. Not thread-safe.
class ReuseRates {
 public:
  ReuseRates();

  // Made at first use. The caller bounds the features, and so the classes.
  ReuseClass Child(ReuseClass parent, int feature);
  // Drops what `top` and the classes under it have seen.
  void Forget(ReuseClass top);

  // Each of these counts for the class and all above it. A whole visit has a weight of 1.
  void AddVisit(ReuseClass kind, double block_compute_s);
  void AddReuse(ReuseClass kind, double age_s, double weight);
  // Blocks went unused between two ages. If `to_s` is the lesser, that is taken back.
  void AddIdleTime(ReuseClass kind, double from_s, double to_s, double weight);

  // Brings Density() up to date, and then multiplies all that was seen by `fading`.
  void Refit(double fading);

  // The most hits per second of keeping that a block of this age can be expected to give, over all
  // choices of how long to keep it. Evicting the lowest keeps the most hits in a given space.
  float HitDensity(ReuseClass kind, double age_s) const {
    return classes_[kind].density[BinOf(age_s)];
  }
  // The most hits that a new block can be expected to give, less `rent` for each second it is kept.
  double Gain(ReuseClass kind, double rent) const;
  float block_compute_s(ReuseClass kind) const { return classes_[kind].block_compute_s; }
  double visits(ReuseClass kind) const { return classes_[kind].visits; }
  int size() const { return static_cast<int>(classes_.size()); }

 private:
  // Two to each doubling of age, up to some weeks.
  static constexpr int kBins = 44;
  using Bins = std::array<float, kBins>;

  struct Class {
    ReuseClass parent = kAnyClass;
    float block_compute_s = 1;
    double visits = 0;
    double compute_s = 0;  // Summed over `visits`.
    Bins density{};
    Bins rate{};
    Bins reuses{};
    Bins idle_s{};
    Bins new_reuses{};  // These two are not yet counted above, nor in the parent.
    Bins new_idle_s{};
  };

  static int BinOf(double age_s);
  static double StartOf(int bin);
  static void FitRates(Class& kind, const Bins& prior, double prior_reuses);
  static void FitDensity(Class& kind);

  std::vector<Class> classes_;  // A parent is before its children.
  absl::flat_hash_map<std::pair<ReuseClass, int>, ReuseClass> children_;
};

}  // namespace rekindle
