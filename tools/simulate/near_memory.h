// Decides which of a step's operations a near-memory unit computes. docs/near-memory.md has the
// model.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/step.h"
#include "tools/simulate/hardware_profile.h"

namespace rekindle {

// What the unit does for one step. All is zero if it does nothing.
struct OffloadPlan {
  // Of the GPU and its unit, in a step that would take `plain_s` on the GPU alone.
  double Joules(const HardwareProfile& hardware, double plain_s) const;

  double saved_s = 0;  // Negative in a step that lays out KV for the sake of later ones.
  double unit_s = 0;   // The time for which the unit computes.
  int64_t calls = 0;
  int attentions = 0;  // Slices of which the unit reads some context.
  bool products = false;
};

// One engine's. It must see all its steps, in order: it remembers whose KV is laid out.
class NearMemoryPlanner {
 public:
  explicit NearMemoryPlanner(const HardwareProfile& hardware) : hardware_(hardware) {}

  OffloadPlan Plan(const Step& step);

 private:
  // Slices carry no id. One continues the slice that ended in the same block at its position.
  using SequenceEnd = std::pair<BlockId, int>;

  struct Layout {
    int64_t tokens = 0;    // Of the context, that are in the unit's layout.
    double forgone_s = 0;  // What the unit would have saved, had all of it been.
  };

  // A slice's attention to its context, over all layers.
  struct Attention {
    double gpu_s() const { return gpu_token_s * static_cast<double>(context); }
    double away_s() const { return exchange_s + AwayTokenSeconds() * static_cast<double>(context); }
    double AwayTokenSeconds() const { return unit_token_s + scores_token_s; }

    int slice = 0;
    int64_t context = 0;  // Tokens within the unit's reach. The next three are for each of them.
    double gpu_token_s = 0;
    double unit_token_s = 0;
    double scores_token_s = 0;  // Out to the GPU's softmax, and back.
    double exchange_s = 0;      // Queries in and results out.
  };

  bool is_host() const { return hardware_.near_memory.kind == NearMemory::Kind::kHost; }
  // An operation is bound by whichever its arithmetic intensity makes the slower.
  double UnitSeconds(double bytes, double flops) const;
  double GpuByteSeconds() const;

  // Those that could gain, the most for the unit's time first.
  std::vector<Attention> Candidates(const Step& step) const;
  // Sends the run at the start of `candidates` that shortens the step most, layout aside.
  // `attention_s` is all the step's attention on the GPU.
  OffloadPlan Send(const std::vector<Attention>& candidates, double attention_s) const;
  void AddProducts(int64_t tokens, OffloadPlan& offload) const;

  const HardwareProfile& hardware_;
  absl::flat_hash_map<SequenceEnd, Layout> layouts_;  // Of the last step's slices.
};

}  // namespace rekindle
