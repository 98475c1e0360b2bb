#include "engine/check/hybrid_check.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <variant>

#include "engine/check/reference.h"
#include "engine/weights/load_model.h"

namespace rekindle {
namespace {

template <typename Kind>
const Kind* FirstOp(const Program& program) {
  for (const Op& op : program.ops) {
    if (const auto* found = std::get_if<Kind>(&op)) return found;
  }
  return nullptr;
}

std::optional<HybridFamily> FamilyLike(const Program& program) {
  using enum HybridFamily;
  const bool has_experts = FirstOp<op::Experts>(program) != nullptr;
  if (FirstOp<op::DeltaRule>(program) != nullptr) return has_experts ? kQwen35Moe : kQwen35;
  if (FirstOp<op::StateSpace>(program) != nullptr) {
    return FirstOp<op::Sum>(program) != nullptr ? kNemotronHLatent : kNemotronH;
  }
  const auto* attention = FirstOp<op::Attention>(program);
  if (attention != nullptr && attention->sinks) return kGptOss;
  // The dense models of the check have heads of up to 128.
  if (program.kv.window.layers == 0 && program.kv.full.head_size <= 128) return std::nullopt;
  return has_experts ? kGemma4Moe : kGemma4;
}

// Returns a step of prompts, a mixed step, and a decode step that a CUDA graph would have to pad.
// In the last two, one sequence moves its state to other pages, as it does at a snapshot.
std::vector<Step> MixedSteps(const Program& program) {
  const auto slice = [&](int sequence, int position, int tokens, bool samples = true) {
    return SliceOf(sequence, position, tokens, program.vocab, samples, program.kv.shape());
  };
  Slice away = slice(0, 13, 6);
  Slice back = slice(0, 19, 1);
  back.state_from = away.state_to = slice(kCheckSequences - 1, 0, 1).state_to;
  return {{{}, {slice(0, 0, 13, false), slice(1, 0, 1), slice(2, 0, 2)}},
          {{}, {slice(1, 1, 1), away, slice(2, 2, 1)}},
          {{}, {slice(2, 3, 1), back, slice(1, 2, 1)}}};
}

// Returns steps that cross several chunks of a recurrence, and leave whole blocks behind a window.
// The longer form is long enough for a GPU to cut a context into ranges and merge the results.
std::vector<Step> FarSteps(const Program& program, bool is_long) {
  const auto slice = [&](int sequence, int position, int tokens) {
    return SliceOf(sequence, position, tokens, program.vocab, true, program.kv.shape());
  };
  const int first = is_long ? 315 : 157;
  const int end = is_long ? 515 : 227;
  return {{{}, {slice(0, 0, first), slice(1, 0, 63)}},
          {{}, {slice(1, 63, 1), slice(0, first, end - first)}},
          {{}, {slice(0, end, 5), slice(1, 64, 1)}},
          {{}, {slice(0, end + 5, 1), slice(1, 65, 1)}}};
}

// Checks the operations up to the first that is called `last`, or all if that is empty.
Status CheckHybrid(Device& device, KvBlockFormat format, const Program& program,
                   const std::vector<Step>& steps, std::string_view last, CheckedKernels& checked) {
  constexpr uint64_t kSeed = 1;
  const std::unique_ptr<Device> host = NewReferenceDevice();
  ASSIGN_OR_RETURN(const Model reference, RandomModel(program, kSeed, *host));
  ASSIGN_OR_RETURN(const Model model, RandomModel(program, kSeed, device));
  return CheckModel(device, format, {model, reference, steps, last}, checked);
}

}  // namespace

std::vector<HybridShape> HybridShapesLike(const Program& program) {
  const std::optional<HybridFamily> family = FamilyLike(program);
  if (!family) return {};
  const KvLayout& kv = program.kv;
  const KvGroup& full = kv.full.layers > 0 ? kv.full : kv.window;
  const KvGroup& window = kv.window.layers > 0 ? kv.window : kv.full;
  HybridShape shape = {.family = *family,
                       .heads = 2 * ((full.heads / full.kv_heads + 1) / 2),
                       .head_size = full.head_size,
                       .kv_type = kv.type(),
                       .window_head_size = window.head_size};
  if (kv.state.layers > 0) {
    shape.state.key_size = kv.state.key_size;
    shape.state.value_size = kv.state.value_size;
    shape.state.conv_taps = kv.state.conv_taps;
  }
  std::set<WeightFormat> formats;
  for (const Weight& weight : program.weights) {
    if (weight.role == WeightRole::kGateUp || weight.role == WeightRole::kMatrix) {
      formats.insert(weight.encoding.format);
    }
  }
  std::vector<HybridShape> shapes;
  for (const WeightFormat format : formats) {
    shapes.emplace_back(shape).matrices = {
        format, format == WeightFormat::kFloat ? 0 : kPackedColumnMultiple};
  }
  return shapes;
}

std::vector<HybridShape> AllHybridShapes(KvType kv_type) {
  using enum HybridFamily;
  std::vector<HybridShape> shapes = {
      {.family = kQwen35Moe, .head_size = 256, .state = {0, 2, 1, 128, 128, 4}},
      {.family = kGptOss, .matrices = {WeightFormat::kMxfp4, kPackedColumnMultiple}},
      {.family = kGemma4Moe, .head_size = 512, .window_head_size = 256},
      {.family = kNemotronH, .state = {0, 8, 1, 128, 64, 4}}};
  for (HybridShape& shape : shapes) shape.kv_type = kv_type;
  return shapes;
}

Status CheckHybridBriefly(Device& device, KvBlockFormat format, const HybridShape& shape,
                          CheckedKernels& checked) {
  const Program program = HybridProgram(shape);
  return CheckHybrid(device, format, program, MixedSteps(program), "", checked);
}

Status CheckHybridKernels(Device& device, KvBlockFormat format, const HybridShape& shape,
                          CheckedKernels& checked) {
  RETURN_IF_ERROR(CheckHybridBriefly(device, format, shape, checked));

  // These check only a model's first layer, which has a window or a state if `layers` is not 0.
  for (const int layers : {1, 0}) {
    HybridShape cut = shape;
    cut.layers = layers;
    cut.window_tokens = 300;
    cut.window_kv_heads = 1;
    const Program program = HybridProgram(cut);
    const bool is_recurrent = program.kv.state.layers > 0;
    RETURN_IF_ERROR(CheckHybrid(device, format, program, FarSteps(program, !is_recurrent),
                                is_recurrent ? op::GatedNorm::kName : op::Attention::kName,
                                checked));
  }
  return OkStatus();
}

}  // namespace rekindle
