// Declares the kernels that surround the experts' products, under the same rules as launch.h. The
// host never learns the routing, so every grid depends only on the number of rows.
#pragma once

#include <cuda_runtime_api.h>

#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/products/expert_tiles.h"

namespace rekindle::cuda {

// One token's use of one expert. A kRouting value is an array [rows][top_k] of these.
struct alignas(8) ExpertChoice {
  int expert;  // It is -1 in a graph's padding rows, which therefore read no expert's weights.
  float share;
};

// Computes op::Route.
struct RouteArgs {
  const TokenRow* rows;
  const float* scores;  // [rows][stride]
  ExpertChoice* choices;
  int stride;
  int experts;
  int top_k;  // At most 32, and at most `experts`.
  bool renormalizes;
  const float* sigmoid_bias = nullptr;
  float share_scale = 1;
  const float* expert_scales = nullptr;
};
cudaError_t LaunchRoute(const RouteArgs& args, int rows, cudaStream_t stream);

// Gives each choice a slot, and cuts the slots into tiles, as expert_tiles.h describes. An expert's
// slots are in the order of the choices. The choices may hold anything: one whose expert does not
// exist gets no slot, and a token may choose an expert twice.
struct GroupArgs {
  const ExpertChoice* choices;
  int* slots;         // The slot of each choice, or -1.
  int* slot_rows;     // The token of each slot that a tile covers.
  ExpertTile* tiles;  // All MostExpertTiles() entries are written, with the padding at the end.
  int experts;
  int top_k;
  int tile_slots;
};
cudaError_t LaunchGroupChoices(const GroupArgs& args, int rows, cudaStream_t stream);

// Computes out = shared + the results of each token's slots, weighted by their shares.
struct SumExpertsArgs {
  const ExpertChoice* choices;
  const int* slots;
  const Bf16* results;  // [slots][width]
  const Bf16* shared;   // It may be null.
  Bf16* out;
  int width;
  int top_k;
  // If `shared_gate` is not null, `shared` is first multiplied by sigmoid(in . shared_gate).
  const Bf16* in = nullptr;  // [rows][in_width]
  const float* shared_gate = nullptr;
  int in_width = 0;
};
cudaError_t LaunchSumExperts(const SumExpertsArgs& args, int rows, cudaStream_t stream);

}  // namespace rekindle::cuda
