#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/gpu.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/products/expert_tiles.h"
#include "engine/cuda/module/product_plan.h"
#include "engine/cuda/module/weights.h"

namespace rekindle::cuda {

// How a step's tokens are grouped by expert; see expert_tiles.h. The tables are on the GPU.
struct ExpertGroups {
  int slots = 0;
  int tile_slots = 0;  // What ProductRunner::TileSlots() returned for these slots.
  // It has MostExpertTiles() entries, with the padding at the end.
  const ExpertTile* tiles = nullptr;
  // The row of `in` that each slot reads. If it is null, slot i reads row i. Only the `gate_up`
  // of an Experts operation may have it.
  const int* slot_rows = nullptr;
};

// Returns the form in which the kernels take an activation.
ActivationFormula FormulaOf(const Activation& activation);

// out = activation((in * matrix^T) * scale + bias), row-major and summed in FP32. The width of
// `out` is rounded up to a multiple of kWidthMultiple, and the extra columns get zeros.
struct Product {
  const Bf16* in = nullptr;
  int tokens = 0;                      // The rows of `in`.
  const GpuWeights* matrix = nullptr;  // It must be tiled.
  const Bf16* bias = nullptr;          // [experts][rows]
  float scale = 1;
  // It must have a gate if and only if the matrix is a kGateUp. With one, `out` is BF16.
  std::optional<Activation> activation{};
  void* out = nullptr;
  bool out_is_float = false;
  // It is set if the matrix has experts, and then `out` has a row for each slot.
  std::optional<ExpertGroups> groups{};
};

// Runs the products of packed weights and of experts. It only launches kernels, and their shapes
// depend only on the counts that it is given, so a graph can capture them. The products share one
// workspace, so they must not overlap in time.
class ProductRunner {
 public:
  static int64_t WorkspaceBytes(const GpuInfo& gpu, const Program& program,
                                const BackendLimits& limits);
  // The runner serves the products of `program`, in steps within `limits`.
  static StatusOr<ProductRunner> Create(const GpuInfo& gpu, const Program& program,
                                        const BackendLimits& limits);

  // Returns the size of the tiles into which the slots must be cut. It is at least
  // kLeastTileSlots, and serves both matrices of an Experts operation.
  static constexpr int kLeastTileSlots = 8;
  int TileSlots(int slots, int experts) const;

  Status Multiply(const Product& product, cudaStream_t stream) const;

  // Writes each token's row of a tiled `table`, times `scale`, to `residual`. The first three
  // arguments are those of EmbedArgs.
  static Status Embed(const TokenRow* rows, const Token* sampled_tokens, float* residual,
                      const GpuWeights& table, float scale, int tokens, cudaStream_t stream);

 private:
  // The workspace has a split product's partial sums, and then the staged inputs.
  struct Needs {
    int64_t partial_bytes = 0;
    int64_t staged_bytes = 0;
  };
  static Needs NeedsOf(const ProductPlanner& planner, const Program& program,
                       const BackendLimits& limits);

  // Gathers or quantises the inputs into the workspace, and makes `args` read them from there.
  Status StageInputs(ProductArgs& args, cudaStream_t stream) const;

  ProductPlanner planner_;
  Needs needs_;
  DeviceBuffer workspace_;
};

}  // namespace rekindle::cuda
