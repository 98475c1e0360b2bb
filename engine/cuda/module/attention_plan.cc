#include "engine/cuda/module/attention_plan.h"

#include <algorithm>
#include <cstdint>
#include <functional>

namespace rekindle::cuda {
namespace {

// A range of this many blocks takes far longer to compute than to start and merge.
constexpr int kLongRangeBlocks = 32;

// Returns the size of a wave: the pieces of work that the GPU runs at once. Each piece takes one
// thread block for each KV head.
int Wave(int resident_blocks, int multiprocessors, const KvGroup& kv) {
  return std::max(1, resident_blocks * multiprocessors / kv.kv_heads);
}

}  // namespace

// Decoding is bound by memory, which even a partly filled wave saturates. It aims at two waves, so
// that multiprocessors which finish early find more work. Prefill is bound by arithmetic, so a
// little over one wave would take as long as two, unless the work is cut finer.
AttentionPlanner::AttentionPlanner(const KvGroup& kv, int multiprocessors, int compute_capability)
    : group_(kv.heads / kv.kv_heads) {
  const int decode = Wave(kDecodeResidentBlocks, multiprocessors, kv);
  const bool uses_hopper = IsHopper(compute_capability) && kv.type == KvType::k16Bit;
  const int prefill =
      Wave(uses_hopper ? kHopperResidentBlocks : kPrefillResidentBlocks, multiprocessors, kv);
  decode_ = {kDecodeTileRows, 2 * decode, 2, 2 * decode};
  prefill_ = {kPrefillTileRows, prefill, 4, 4 * prefill};
}

AttentionPlan AttentionPlanner::Plan(std::span<const AttentionSlice> slices) const {
  std::vector<AttentionWork> decode_tiles;
  std::vector<AttentionWork> prefill_tiles;
  for (const AttentionSlice& slice : slices) {
    if (slice.tokens == 1) {
      AddTiles(slice, decode_.tile_rows, decode_tiles);
    } else {
      AddTiles(slice, prefill_.tile_rows, prefill_tiles);
    }
  }
  AttentionPlan plan;
  plan.decode = Cut(decode_tiles, decode_, plan);
  plan.prefill = Cut(prefill_tiles, prefill_, plan);
  return plan;
}

void AttentionPlanner::AddTiles(const AttentionSlice& slice, int tile_rows,
                                std::vector<AttentionWork>& to) const {
  const int all_rows = slice.tokens * group_;
  for (int first_row = 0; first_row < all_rows; first_row += tile_rows) {
    const int rows = std::min(tile_rows, all_rows - first_row);
    const int last_position = slice.position + (first_row + rows - 1) / group_;
    to.push_back({.first_token = slice.first_token,
                  .position = slice.position,
                  .first_row = first_row,
                  .rows = rows,
                  .table = slice.table,
                  .end_block = BlocksFor(last_position + 1)});
  }
}

// Each tile gets its share of the pieces, rounded down. So the tiles that are cut have at most
// `max_work` ranges in all, and the Max functions below rely on that.
std::vector<AttentionWork> AttentionPlanner::Cut(std::span<const AttentionWork> tiles,
                                                 const Policy& policy, AttentionPlan& plan) const {
  int64_t all_blocks = 0;
  for (const AttentionWork& tile : tiles) all_blocks += tile.end_block;
  std::vector<AttentionWork> work;
  for (const AttentionWork& tile : tiles) {
    const int64_t blocks = tile.end_block;
    const auto share = [&](int all_work, int range_blocks) {
      return static_cast<int>(std::min(blocks * all_work / all_blocks, blocks / range_blocks));
    };
    const int ranges = std::max(share(policy.target_work, policy.min_range_blocks),
                                share(policy.max_work, kLongRangeBlocks));
    if (ranges < 2) {
      work.push_back(tile);
      continue;
    }
    for (int row = 0; row < tile.rows; ++row) {
      plan.merges.push_back({.token = tile.first_token + (tile.first_row + row) / group_,
                             .head_in_group = (tile.first_row + row) % group_,
                             .partial = plan.partial_rows + row,
                             .stride = tile.rows,
                             .ranges = ranges});
    }
    for (int i = 0; i < ranges; ++i) {
      AttentionWork& range = work.emplace_back(tile);
      range.first_block = static_cast<int>(blocks * i / ranges);
      range.end_block = static_cast<int>(blocks * (i + 1) / ranges);
      range.partial = plan.partial_rows;
      plan.partial_rows += tile.rows;
    }
  }
  std::ranges::stable_sort(work, std::greater(), [](const AttentionWork& range) {
    return range.end_block - range.first_block;
  });
  return work;
}

int AttentionPlanner::DecodeTiles(int slices) const {
  return slices * ((group_ + kDecodeTileRows - 1) / kDecodeTileRows);
}

int AttentionPlanner::MaxDecodeWork(int slices) const {
  return DecodeTiles(slices) + decode_.max_work;
}

int AttentionPlanner::MaxDecodeMerges(int slices) const {
  return std::min(DecodeTiles(slices), decode_.max_work / 2) * std::min(group_, kDecodeTileRows);
}

int AttentionPlanner::MaxPrefillWork(int slices, int tokens) const {
  return tokens * group_ / kPrefillTileRows + slices + prefill_.max_work;
}

int AttentionPlanner::MaxPartialRows() const {
  return decode_.max_work * std::min(group_, kDecodeTileRows) +
         prefill_.max_work * kPrefillTileRows;
}

}  // namespace rekindle::cuda
