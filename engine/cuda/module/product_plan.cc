#include "engine/cuda/module/product_plan.h"

#include <algorithm>

namespace rekindle::cuda {
namespace {

// These times are in microseconds. They are estimates from the H100's published rates, and only
// rank the plans of one product.
constexpr double kBytesEachMicrosecond = 22'000;  // A multiprocessor's share of the memory's rate.
constexpr double kLeastBlockTime = 0.8;  // The latency of memory, over the blocks in flight.
constexpr double kUnitTime = 1.5;        // To fill the pipeline, and to store the sums.
constexpr double kSumSplitsTime = 2;

// Returns the slots that a matrix must be ready for. Some experts get twice the mean or more.
int BusySlots(int slots, int experts) { return experts == 0 ? slots : 2 * CeilDiv(slots, experts); }

// Returns the time for which one block of a unit occupies a multiprocessor.
double ArithmeticTime(const TiledMatrix& matrix, const ProductPlan& plan) {
  const bool is_half = plan.has_fp8_inputs || matrix.format == WeightFormat::kFloat;
  if (plan.uses_wgmma)
    return (plan.tile_slots == kHopperTileSlots ? 1.3 : 0.75) / (is_half ? 2 : 1);
  return plan.tile_slots == kWideTileSlots ? 0.75 / (is_half ? 2 : 1) : 0.25;
}

int ResidentThreadBlocks(int compute_capability, const TiledMatrix& matrix,
                         const ProductPlan& plan) {
  if (plan.uses_wgmma) return 1;
  const int shared_kib = IsHopper(compute_capability) ? 228 : compute_capability == 80 ? 164 : 100;
  const int bytes = WarpProductSharedBytes(matrix, plan.tile_slots, plan.has_fp8_inputs);
  return std::clamp(shared_kib * 1024 / (bytes + 1024), 1, 4);
}

// The units run in waves. A wave is bound by memory, by arithmetic, or by the pace of one unit.
double EstimateTime(const ProductPlanner& planner, const TiledMatrix& matrix, int slots,
                    bool has_experts, const ProductPlan& plan) {
  const int strips = plan.uses_wgmma ? kHopperProductStrips : kWarpProductStrips;
  const double rate = kBytesEachMicrosecond * planner.multiprocessors;
  // A dense product's tiles share their weights through the L2 cache.
  const double memory_time = strips * matrix.block_bytes / rate / (has_experts ? 1 : plan.tiles);
  const auto wave_time = [&](int units) {
    const double block_time =
        std::max({kLeastBlockTime * (plan.uses_wgmma ? 0.5 : 1), units * memory_time,
                  CeilDiv(units, planner.multiprocessors) * ArithmeticTime(matrix, plan)});
    return units == 0 ? 0 : kUnitTime + CeilDiv(matrix.blocks, plan.splits) * block_time;
  };
  const int units = plan.tiles * CeilDiv(matrix.strips, strips) * plan.splits;
  const int wave =
      planner.multiprocessors * ResidentThreadBlocks(planner.compute_capability, matrix, plan);
  const int full_waves = units / wave;
  const double time = full_waves * wave_time(wave) + wave_time(units % wave);
  if (plan.splits == 1) return time;
  return time + kSumSplitsTime +
         2 * static_cast<double>(PartialBytes(matrix, slots, plan.splits)) / rate;
}

}  // namespace

int ProductPlanner::TileSlots(int slots, int experts) const {
  const int busy = BusySlots(slots, experts);
  if (busy <= kNarrowTileSlots) return kNarrowTileSlots;
  return busy > kWideTileSlots && IsHopper(compute_capability) ? kHopperTileSlots : kWideTileSlots;
}

bool ProductPlanner::MayUseFp8(const TiledMatrix& matrix) const {
  return has_fp8_products && matrix.format == WeightFormat::kFp8 && matrix.group_shift == 2;
}

ProductPlan ProductPlanner::Plan(const TiledMatrix& matrix, int slots, int experts) const {
  const auto plan_of = [&](int tile_slots, int splits) {
    return ProductPlan{
        .uses_wgmma = IsHopper(compute_capability) && tile_slots != kNarrowTileSlots,
        // With fewer slots, memory sets the pace, and quantising would only lose time and accuracy.
        .has_fp8_inputs = MayUseFp8(matrix) && BusySlots(slots, experts) > kWideTileSlots,
        .tile_slots = tile_slots,
        .tiles =
            experts == 0 ? CeilDiv(slots, tile_slots) : MostExpertTiles(slots, experts, tile_slots),
        .splits = splits};
  };
  const int largest = TileSlots(slots, experts);
  ProductPlan best = plan_of(largest, 1);
  if (!spreads_work) return best;
  double best_time = EstimateTime(*this, matrix, slots, experts > 0, best);
  const int smallest = experts == 0 ? std::min(largest, kWideTileSlots) : largest;
  for (int tile_slots = largest; tile_slots >= smallest; tile_slots /= 2) {
    for (int splits = 1; splits <= std::min(matrix.blocks, kMostSplits); ++splits) {
      if (splits > 1 && PartialBytes(matrix, slots, splits) > kMostPartialBytes) break;
      const ProductPlan plan = plan_of(tile_slots, splits);
      const double time = EstimateTime(*this, matrix, slots, experts > 0, plan);
      if (time >= best_time) continue;
      best_time = time;
      best = plan;
    }
  }
  return best;
}

}  // namespace rekindle::cuda
