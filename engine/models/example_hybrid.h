#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "engine/program/program.h"

namespace rekindle {

// The families that keep a window or a state. Between them, they use every operation and every
// field of one.
enum class HybridFamily : uint8_t {
  kQwen35,
  kQwen35Moe,
  kGptOss,
  kGemma4,
  kGemma4Moe,
  kNemotronH,        // It has Mamba-2, attention, experts and a dense MLP.
  kNemotronHLatent,  // Its experts work in a narrower space, and its last mixer is Mamba-2.
};
inline constexpr std::array kHybridFamilies = {
    HybridFamily::kQwen35,         HybridFamily::kQwen35Moe, HybridFamily::kGptOss,
    HybridFamily::kGemma4,         HybridFamily::kGemma4Moe, HybridFamily::kNemotronH,
    HybridFamily::kNemotronHLatent};

constexpr std::string_view HybridFamilyName(HybridFamily family) {
  return std::array{"Qwen35",    "Qwen35Moe", "GptOss",         "Gemma4",
                    "Gemma4Moe", "NemotronH", "NemotronHLatent"}[static_cast<size_t>(family)];
}

// The sizes of a model of one of those families that no checkpoint describes, for checks and tests.
// A family ignores the sizes that it does not have.
struct HybridShape {
  HybridFamily family = HybridFamily::kQwen35;
  // The model has this many layers with a window or a state, and then one of full attention.
  int layers = 2;
  int hidden = 64;
  int intermediate = 64;  // The width of every MLP and expert.
  int vocab = 256;
  int heads = 2;
  int kv_heads = 1;
  int head_size = 64;
  KvType kv_type = KvType::k16Bit;

  int window_tokens = 80;
  int window_kv_heads = 2;  // Only Gemma's windows have a shape of their own.
  int window_head_size = 64;
  // Its `layers` are ignored.
  StateGroup state = {.heads = 8, .key_heads = 2, .key_size = 64, .value_size = 64, .conv_taps = 4};
  int experts = 4;
  int chosen_experts = 2;

  Encoding matrices{};  // As in ExampleShape.
};

// Builds the program with the family's own code.
Program HybridProgram(const HybridShape& shape);

}  // namespace rekindle
