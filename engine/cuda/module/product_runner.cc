#include "engine/cuda/module/product_runner.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <utility>
#include <variant>

#include "engine/cuda/module/product_layout.h"

namespace rekindle::cuda {
namespace {

ProductPlanner PlannerFor(const GpuInfo& gpu, const BackendLimits& limits) {
  return {.compute_capability = gpu.compute_capability,
          .multiprocessors = limits.spreads_work ? gpu.multiprocessors : 1,
          .has_fp8_products = CUDART_VERSION >= 12040 &&
                              (gpu.compute_capability == 89 || IsHopper(gpu.compute_capability)),
          .spreads_work = limits.spreads_work};
}

int64_t GatheredBytes(const TiledMatrix& matrix, int slots) {
  return int64_t{slots} * matrix.columns * int64_t{sizeof(Bf16)};
}

int64_t QuantizedBytes(const TiledMatrix& matrix, int tiles, int tile_slots) {
  return int64_t{tiles} * tile_slots * matrix.blocks * kFp8SlotBytes;
}

ProductOutput OutputOf(const Product& product) {
  const TiledMatrix& matrix = product.matrix->tiled;
  REKINDLE_CHECK(matrix.is_gated == (product.activation && product.activation->has_gate()));
  ProductOutput out = {
      .data = product.out,
      .kind = product.out_is_float ? OutputKind::kFloat : OutputKind::kBf16,
      .width = RoundUp(matrix.is_gated ? matrix.rows / 2 : matrix.rows, kWidthMultiple),
      .scale = product.scale * matrix.factor,
      .bias = product.bias,
      .bias_size = matrix.rows,
      .bias_is_gated = matrix.is_gated};
  if (product.activation) {
    out.kind = matrix.is_gated ? OutputKind::kGated : OutputKind::kSquaredRelu;
    out.formula = FormulaOf(*product.activation);
  }
  return out;
}

// Returns the output of a split product's ranges, and leaves in `sum.out` what remains to be done.
// Only the ranges know their experts, so they take over an expert's bias, and the scale before it.
ProductOutput OutputOfRanges(SumSplitsArgs& sum, void* partials, bool has_experts) {
  ProductOutput out = {.data = partials, .kind = OutputKind::kFloat, .width = sum.width};
  if (has_experts && sum.out.bias != nullptr) {
    std::swap(out.scale, sum.out.scale);
    std::swap(out.bias, sum.out.bias);
    out.bias_size = sum.out.bias_size;
    out.bias_is_gated = sum.out.bias_is_gated;
  }
  return out;
}

}  // namespace

ActivationFormula FormulaOf(const Activation& activation) {
  using Kind = ActivationFormula::Kind;
  switch (activation.kind) {
    case Activation::Kind::kSilu:
      break;
    case Activation::Kind::kGelu: {
      constexpr float kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
      return {.kind = Kind::kSigmoid,
              .linear = kLinear,
              .cubic = kLinear * 0.044715F,
              .limit = std::numeric_limits<float>::infinity()};
    }
    case Activation::Kind::kClampedSilu:
      return {.kind = Kind::kSigmoid,
              .linear = activation.alpha,
              .limit = activation.limit,
              .up_offset = 1};
    case Activation::Kind::kSquaredRelu:
      return {.kind = Kind::kSquaredRelu};
  }
  return {.kind = Kind::kSilu};
}

ProductRunner::Needs ProductRunner::NeedsOf(const ProductPlanner& planner, const Program& program,
                                            const BackendLimits& limits) {
  Needs needs;
  const auto add = [&](WeightId id, int slots, bool gathers = false) {
    const Weight& weight = program.weights[id];
    if (!IsTiled(weight)) return;
    const TiledMatrix matrix = TiledLayout(weight);
    needs.partial_bytes = std::max(
        needs.partial_bytes, PartialBytes(matrix, slots, std::min(matrix.blocks, kMostSplits)));
    if (weight.encoding.reorders_inputs || (gathers && IsHopper(planner.compute_capability))) {
      needs.staged_bytes = std::max(needs.staged_bytes, GatheredBytes(matrix, slots));
    }
    if (planner.MayUseFp8(matrix)) {
      const int tile_slots = planner.TileSlots(slots, weight.experts);
      const int tiles = MostExpertTiles(slots, weight.matrices(), tile_slots);
      needs.staged_bytes = std::max(needs.staged_bytes, QuantizedBytes(matrix, tiles, tile_slots));
    }
  };
  const int tokens = limits.step_tokens;
  for (const Op& op : program.ops) {
    if (const auto* experts = std::get_if<op::Experts>(&op)) {
      const int slots = tokens * (program.values[experts->routing].width / 2);
      add(experts->gate_up, slots, /*gathers=*/true);
      add(experts->down, slots);
    } else if (!std::holds_alternative<op::Embed>(op)) {
      for (const WeightId id : WeightsRead(op)) add(id, tokens);
    }
  }
  needs.partial_bytes = std::min(needs.partial_bytes, kMostPartialBytes);
  return needs;
}

int64_t ProductRunner::WorkspaceBytes(const GpuInfo& gpu, const Program& program,
                                      const BackendLimits& limits) {
  const Needs needs = NeedsOf(PlannerFor(gpu, limits), program, limits);
  return needs.partial_bytes + needs.staged_bytes;
}

StatusOr<ProductRunner> ProductRunner::Create(const GpuInfo& gpu, const Program& program,
                                              const BackendLimits& limits) {
  ProductRunner runner;
  runner.planner_ = PlannerFor(gpu, limits);
  runner.needs_ = NeedsOf(runner.planner_, program, limits);
  if (runner.needs_.partial_bytes == 0) return runner;  // No product is tiled.
  constexpr std::string_view kDoing = "preparing the products";
  RETURN_IF_ERROR(Check(PrepareWarpProduct(), kDoing));
  if (IsHopper(gpu.compute_capability)) RETURN_IF_ERROR(Check(PrepareHopperProduct(), kDoing));
  int compiled = 0;
  RETURN_IF_ERROR(Check(FindCompiledArchitecture(compiled), kDoing));
  // A build may leave out the GPU's own architecture, and with it the FP8 instructions.
  if (compiled < 89) runner.planner_.has_fp8_products = false;
  ASSIGN_OR_RETURN(runner.workspace_,
                   AllocateDevice(runner.needs_.partial_bytes + runner.needs_.staged_bytes,
                                  "the products' workspace"));
  return runner;
}

int ProductRunner::TileSlots(int slots, int experts) const {
  static_assert(kLeastTileSlots <= kNarrowTileSlots);
  return planner_.TileSlots(slots, experts);
}

Status ProductRunner::Multiply(const Product& product, cudaStream_t stream) const {
  REKINDLE_CHECK(product.matrix->is_tiled);
  const TiledMatrix& matrix = product.matrix->tiled;
  const ExpertGroups groups = product.groups.value_or(ExpertGroups{.slots = product.tokens});
  const ProductPlan plan = planner_.Plan(matrix, groups.slots, product.matrix->experts);
  REKINDLE_CHECK(groups.tile_slots == (product.matrix->experts > 0 ? plan.tile_slots : 0));
  ProductArgs args = {.matrix = matrix,
                      .tiles = {groups.tiles, plan.tiles, plan.tile_slots, groups.slots},
                      .in = product.in,
                      .slot_rows = groups.slot_rows,
                      .has_fp8_inputs = plan.has_fp8_inputs,
                      .splits = plan.splits,
                      .out = OutputOf(product)};
  // The tensor copies that feed wgmma cannot gather rows.
  if (plan.has_fp8_inputs || matrix.input_order != nullptr ||
      (plan.uses_wgmma && groups.slot_rows != nullptr)) {
    RETURN_IF_ERROR(StageInputs(args, stream));
  }
  SumSplitsArgs sum = {.partials = reinterpret_cast<const float*>(workspace_.get()),
                       .splits = plan.splits,
                       .slots = groups.slots,
                       .width = matrix.strips * kStripRows,
                       .out = args.out};
  if (plan.splits > 1) {
    REKINDLE_CHECK(PartialBytes(matrix, groups.slots, plan.splits) <= needs_.partial_bytes);
    args.out = OutputOfRanges(sum, workspace_.get(), product.groups.has_value());
  }
  RETURN_IF_ERROR(Check(plan.uses_wgmma
                            ? LaunchHopperProduct(args, planner_.multiprocessors, stream)
                            : LaunchWarpProduct(args, stream),
                        "launching a product"));
  if (plan.splits == 1) return OkStatus();
  return Check(LaunchSumSplits(sum, stream), "launching the sum of a product's parts");
}

Status ProductRunner::StageInputs(ProductArgs& args, cudaStream_t stream) const {
  const SlotTiles& tiles = args.tiles;
  const int64_t bytes = args.has_fp8_inputs
                            ? QuantizedBytes(args.matrix, tiles.count, tiles.tile_slots)
                            : GatheredBytes(args.matrix, tiles.slots);
  REKINDLE_CHECK(bytes <= needs_.staged_bytes);
  const StageInputsArgs stage = {.tiles = tiles,
                                 .in = static_cast<const Bf16*>(args.in),
                                 .slot_rows = args.slot_rows,
                                 .input_order = args.matrix.input_order,
                                 .staged = workspace_.get() + needs_.partial_bytes,
                                 .columns = args.matrix.columns};
  args.in = stage.staged;
  args.slot_rows = nullptr;
  const auto launch = args.has_fp8_inputs ? LaunchQuantizeInputs : LaunchGatherInputs;
  return Check(launch(stage, stream), "launching the preparation of a product's inputs");
}

Status ProductRunner::Embed(const TokenRow* rows, const Token* sampled_tokens, float* residual,
                            const GpuWeights& table, float scale, int tokens, cudaStream_t stream) {
  REKINDLE_CHECK(table.is_tiled);
  return Check(
      LaunchEmbedTiled({rows, sampled_tokens, table.tiled, residual, scale}, tokens, stream),
      "launching the embedding");
}

}  // namespace rekindle::cuda
