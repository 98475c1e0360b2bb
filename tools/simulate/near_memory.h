// Models a near-memory unit (see NearMemory), which takes over some of a step's operations from the
// GPU. docs/understand/simulated-figures.md describes the model.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/step.h"
#include "tools/simulate/hardware_profile.h"

namespace rekindle {

// Returns how many GPUs share one unit. A node's GPUs share its CPUs evenly.
double GpusPerUnit(const HardwareProfile& hardware);

// What the unit does for one step. Every field is zero if it does nothing.
struct OffloadPlan {
  // The time that the step saves. It is negative if the step converts KV to the unit's layout for
  // the sake of later steps.
  double saved_s = 0;
  double unit_s = 0;  // The time for which the unit computes.
  int64_t calls = 0;
  int attentions = 0;     // The number of slices whose context the unit reads, wholly or in part.
  bool products = false;  // Whether it also multiplies by the weights that it has a copy of.
};

// Decides what the unit computes in each step of one engine. It must see all of that engine's steps
// in order, because it remembers whose KV is in the unit's layout. Not thread-safe.
class NearMemoryPlanner {
 public:
  explicit NearMemoryPlanner(const HardwareProfile& hardware) : hardware_(hardware) {}

  OffloadPlan Plan(const Step& step);

 private:
  // A slice does not say which request it belongs to. It is taken to continue the last step's slice
  // that ended in the same block and at the position where it starts.
  using SequenceEnd = std::pair<BlockId, int>;

  struct Layout {
    int64_t tokens = 0;    // The tokens of context that are in the unit's layout.
    double forgone_s = 0;  // The savings missed so far because the rest is not in that layout.
  };

  // A slice's attention to its context, over all layers.
  struct Attention {
    double gpu_s() const { return gpu_token_s * static_cast<double>(context); }
    double away_s() const { return exchange_s + AwayTokenSeconds() * static_cast<double>(context); }
    double AwayTokenSeconds() const { return unit_token_s + scores_token_s; }

    int slice = 0;
    // The tokens of context that the unit can read. The next three times are for each such token.
    int64_t context = 0;
    double gpu_token_s = 0;
    double unit_token_s = 0;
    double scores_token_s = 0;  // The time to send a score to the GPU's softmax and back.
    double exchange_s = 0;      // The time to send the queries in and the results out.
  };

  bool is_host() const { return hardware_.near_memory.kind == NearMemory::Kind::kHost; }
  // Returns the time for the reading or for the arithmetic, whichever is longer.
  double UnitSeconds(double bytes, double flops) const;
  double GpuByteSeconds() const;

  // Returns the attentions that could gain from the unit. Those come first that take the most GPU
  // time for each second of the unit's.
  std::vector<Attention> Candidates(const Step& step) const;
  // Gives the unit as many of `candidates`, from the first, as shorten the step most. It ignores
  // the cost of converting KV. `attention_s` is the time that all the step's attention takes on the
  // GPU.
  OffloadPlan BestOffload(const std::vector<Attention>& candidates, double attention_s) const;
  void AddProducts(int64_t tokens, OffloadPlan& offload) const;

  const HardwareProfile& hardware_;
  absl::flat_hash_map<SequenceEnd, Layout> layouts_;  // For the last step's slices.
};

}  // namespace rekindle
