// The tables through which a product finds each expert's tokens.
//
// A slot is one token's choice of one expert, so a step has tokens * top_k slots. They are sorted
// by expert, without gaps. Each expert's run of slots is cut into tiles of `tile_slots`, of which
// only the last may be shorter.
#pragma once

namespace rekindle::cuda {

// A default value is padding.
struct alignas(16) ExpertTile {
  int expert = 0;
  int first_slot = 0;
  int slots = 0;
};

// Returns the most tiles that any routing can need.
constexpr int MostExpertTiles(int slots, int experts, int tile_slots) {
  const int used_experts = slots < experts ? slots : experts;
  return used_experts + (slots - used_experts) / tile_slots;
}

}  // namespace rekindle::cuda
