#pragma once

#include <span>
#include <vector>

#include "engine/cuda/kernels/launch.h"
#include "engine/kernels.h"

namespace rekindle::cuda {

struct AttentionSlice {
  int first_token = 0;  // Among the step's tokens.
  int position = 0;
  int tokens = 0;
  int table = 0;
};

// Longest work first, so that what starts last is short.
struct AttentionPlan {
  std::vector<AttentionWork> decode;
  std::vector<AttentionWork> prefill;
  std::vector<MergeWork> merges;
  int partial_rows = 0;
};

// Deals a step's attention out to thread blocks, once for all layers. Where the query rows alone
// would leave multiprocessors idle, as with a few long conversations or a short question after a
// long cached prefix, it cuts their KV into ranges.
class AttentionPlanner {
 public:
  AttentionPlanner(const ModelShape& shape, int multiprocessors, int compute_capability);

  AttentionPlan Plan(std::span<const AttentionSlice> slices) const;

  // Bounds on any plan of `slices` one-token slices, whatever their positions: a graph's grids.
  int MaxDecodeWork(int slices) const;
  int MaxDecodeMerges(int slices) const;

  // Bounds on any plan at all.
  int MaxPrefillWork(int slices, int tokens) const;
  int MaxPartialRows() const;

 private:
  struct Policy {
    int tile_rows;
    int target_work;       // Ranges are cut until there are about this many.
    int min_range_blocks;  // Below this, merging costs more than the cut gains.
    int max_work;          // Long ranges are cut on until there are about this many.
  };

  void AddTiles(const AttentionSlice& slice, int tile_rows, std::vector<AttentionWork>& to) const;
  std::vector<AttentionWork> Cut(std::span<const AttentionWork> tiles, const Policy& policy,
                                 AttentionPlan& plan) const;
  int DecodeTiles(int slices) const;

  int group_;
  Policy decode_;
  Policy prefill_;
};

}  // namespace rekindle::cuda
