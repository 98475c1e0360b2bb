// A few channels of a norm's output are tens of times larger than the rest, and the rounding of the
// weights that they meet causes about half of a packed matrix's error. Training leaves those
// columns small, so they can be found without running the model. Multiplying such a column by a
// factor, and dividing the norm's scale by it, computes the same but rounds that column more
// finely.
#pragma once

#include <map>
#include <vector>

#include "engine/program/program.h"
#include "engine/weight_data.h"

namespace rekindle {

// Chooses those factors for each norm of a program, as its weights pass by.
class InputScales {
 public:
  explicit InputScales(const Program& program);

  // Returns what to multiply each column of weight `id` by, or nothing to leave them alone.
  // `floats` is its kFloat data. Of a norm's scale and the matrices that read its output, the first
  // to be asked for settles the factors of all. They stay at one unless that is a packed matrix.
  std::vector<float> FactorsFor(WeightId id, const Weight& weight, const WeightData& floats);
  // Returns what the program adds to the elements of weight `id`. The factors apply to those sums.
  float OffsetOf(WeightId id) const;

 private:
  std::map<WeightId, float> offsets_;
  std::map<WeightId, WeightId> norm_of_;  // Maps both a matrix and a norm's scale to that scale.
  std::map<WeightId, std::vector<float>> factors_;  // The matrices' factors, by their norm's scale.
};

}  // namespace rekindle
