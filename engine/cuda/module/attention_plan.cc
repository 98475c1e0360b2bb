#include "engine/cuda/module/attention_plan.h"

#include <algorithm>
#include <cstdint>
#include <functional>

namespace rekindle::cuda {
namespace {

// A range of this many blocks takes far longer to compute than to start and merge.
constexpr int kLongRangeBlocks = 32;

// With narrow heads and a short window, a thread block spends most of its time starting and ending.
// The mma.sync kernels hide that behind a second thread block, for which the wgmma kernels leave no
// room.
bool HasBriefTiles(const KvGroup& kv) {
  return kv.head_size == 64 && WindowOf(kv) <= 2 * kBlockTokens;
}

}  // namespace

AttentionKernels AttentionKernelsFor(const KvGroup& kv, bool is_hopper) {
  const int size = kv.head_size;
  const bool has_window = kv.window_tokens > 0;
  const bool uses_wgmma = is_hopper && !HasBriefTiles(kv);
  if (kv.type == KvType::k8Bit) {
    return {CompactDecodeKernel(size, has_window),
            uses_wgmma ? HopperCompactPrefillKernel(size) : CompactPrefillKernel(size, has_window)};
  }
  if (!uses_wgmma) return {DecodeKernel(size, has_window), PrefillKernel(size, has_window)};
  return {DecodeKernel(size, has_window),
          size > 128 ? HopperWidePrefillKernel(size) : HopperPrefillKernel(size, has_window)};
}

int WindowOf(const KvGroup& kv) {
  return kv.window_tokens > 0 ? std::min(kv.window_tokens, kNoWindow) : kNoWindow;
}

// Decoding is bound by memory, which even a partly filled wave saturates. It aims at two waves, so
// that multiprocessors which finish early find more work. Prefill is bound by arithmetic, so a
// little over one wave would take as long as two, unless the work is cut finer.
AttentionPlanner::AttentionPlanner(const KvGroup& kv, int multiprocessors, int compute_capability)
    : group_(kv.heads / kv.kv_heads), window_tokens_(WindowOf(kv)) {
  // A wave is the pieces of work that the GPU runs at once. Each piece takes one thread block for
  // each KV head.
  const auto wave = [&](const AttentionKernel& kernel) {
    return std::max(1, kernel.resident_blocks * multiprocessors / kv.kv_heads);
  };
  const auto [decode, prefill] = AttentionKernelsFor(kv, IsHopper(compute_capability));
  decode_ = {decode.tile_rows, 2 * wave(decode), 2, 2 * wave(decode)};
  prefill_ = {prefill.tile_rows, wave(prefill), 4, 4 * wave(prefill)};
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
    const int first_position = slice.position + first_row / group_;
    const int last_position = slice.position + (first_row + rows - 1) / group_;
    to.push_back({.first_token = slice.first_token,
                  .position = slice.position,
                  .first_row = first_row,
                  .rows = rows,
                  .table = slice.table,
                  .first_block = std::max(0, first_position - window_tokens_ + 1) / kBlockTokens,
                  .end_block = BlocksFor(last_position + 1)});
  }
}

// Each tile gets its share of the pieces, rounded down. So the tiles that are cut have at most
// `max_work` ranges in all, and the Max functions below rely on that.
std::vector<AttentionWork> AttentionPlanner::Cut(std::span<const AttentionWork> tiles,
                                                 const Policy& policy, AttentionPlan& plan) const {
  int64_t all_blocks = 0;
  for (const AttentionWork& tile : tiles) all_blocks += tile.end_block - tile.first_block;
  std::vector<AttentionWork> work;
  for (const AttentionWork& tile : tiles) {
    const int64_t blocks = tile.end_block - tile.first_block;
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
      range.first_block = tile.first_block + static_cast<int>(blocks * i / ranges);
      range.end_block = tile.first_block + static_cast<int>(blocks * (i + 1) / ranges);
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
  return slices * ((group_ + decode_.tile_rows - 1) / decode_.tile_rows);
}

int AttentionPlanner::MaxDecodeRanges() const {
  const int window_blocks = BlocksFor(window_tokens_ - 1) + 1;
  return std::clamp(window_blocks / decode_.min_range_blocks, 1, decode_.max_work);
}

int AttentionPlanner::MaxDecodeWork(int slices) const {
  return std::min(DecodeTiles(slices) + decode_.max_work, DecodeTiles(slices) * MaxDecodeRanges());
}

int AttentionPlanner::MaxDecodeMerges(int slices) const {
  if (MaxDecodeRanges() == 1) return 0;
  return std::min(DecodeTiles(slices), decode_.max_work / 2) * std::min(group_, decode_.tile_rows);
}

int AttentionPlanner::MaxPrefillWork(int slices, int tokens) const {
  return tokens * group_ / prefill_.tile_rows + slices + prefill_.max_work;
}

int AttentionPlanner::MaxPartialRows() const {
  return decode_.max_work * std::min(group_, decode_.tile_rows) +
         prefill_.max_work * prefill_.tile_rows;
}

}  // namespace rekindle::cuda
