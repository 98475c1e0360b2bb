#pragma once

#include <span>
#include <vector>

#include "engine/cuda/kernels/attention/attention_launch.h"
#include "engine/program/kv_layout.h"

namespace rekindle::cuda {

struct AttentionKernels {
  AttentionKernel decode;
  AttentionKernel prefill;
};

// Returns the kernels for a group that CheckCudaSupport() has accepted.
AttentionKernels AttentionKernelsFor(const KvGroup& kv, bool is_hopper);

// Returns a group's window as AttentionArgs takes it.
int WindowOf(const KvGroup& kv);

// The consecutive tokens of one sequence that a step computes.
struct AttentionSlice {
  int first_token = 0;  // The index of its first token among the step's tokens.
  int position = 0;
  int tokens = 0;
  // Where the pages of the sequence's block 0 would start in the step's `tables`. It is negative if
  // enough blocks have left the window.
  int table = 0;
};

// Each list of work has its longest range first, so that the thread blocks which start last end
// soon.
struct AttentionPlan {
  std::vector<AttentionWork> decode;
  std::vector<AttentionWork> prefill;
  std::vector<MergeWork> merges;
  int partial_rows = 0;  // The rows of results that the ranges leave for the merges.
};

// Divides a step's attention among thread blocks, once for all layers of a group. The query rows
// are divided into tiles, and a tile reads only the blocks that its rows' windows reach. If the
// tiles alone would leave multiprocessors idle, as with a few long conversations or a short
// question after a long cached prefix, it also cuts each tile's blocks into ranges, whose results
// are merged afterwards. It is immutable, and so thread-safe.
class AttentionPlanner {
 public:
  AttentionPlanner(const KvGroup& kv, int multiprocessors, int compute_capability);

  AttentionPlan Plan(std::span<const AttentionSlice> slices) const;

  // These bound any plan of `slices` one-token slices, whatever their positions. A CUDA graph's
  // grids have these sizes.
  int MaxDecodeWork(int slices) const;
  int MaxDecodeMerges(int slices) const;

  // These bound every plan, and size the workspace.
  int MaxPrefillWork(int slices, int tokens) const;
  int MaxPartialRows() const;

 private:
  struct Policy {
    int tile_rows;
    int target_work;       // Tiles are cut until there are about this many pieces of work.
    int min_range_blocks;  // A shorter range would cost more to merge than the cut gains.
    int max_work;          // Long ranges are cut further, up to about this many pieces.
  };

  void AddTiles(const AttentionSlice& slice, int tile_rows, std::vector<AttentionWork>& to) const;
  std::vector<AttentionWork> Cut(std::span<const AttentionWork> tiles, const Policy& policy,
                                 AttentionPlan& plan) const;
  int DecodeTiles(int slices) const;
  int MaxDecodeRanges() const;  // For one tile.

  int group_;
  int window_tokens_;
  Policy decode_;
  Policy prefill_;
};

}  // namespace rekindle::cuda
