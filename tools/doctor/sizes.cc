#include "tools/doctor/sizes.h"

#include <algorithm>
#include <utility>

#include "core/base/machine.h"
#include "core/base/units.h"
#include "engine/check/forward_check.h"

namespace rekindle::doctor {
namespace {

constexpr int64_t kLlamaNeedsBytes = 18 * kGiB;

NamedShape Layered(std::string name, int layers, ExampleShape shape) {
  shape.layers = layers;
  return {std::move(name), std::move(shape)};
}
NamedShape Llama() {
  return Layered("Llama-3.1-8B's shape", 32, OneLayerShape(4096, 14336, 32, 8, 128, 128256));
}
NamedShape SmolLm() {
  return Layered("SmolLM2-135M's shape", 30, OneLayerShape(576, 1536, 9, 3, 64, 49152));
}

// Returns the QKV product and the experts of a model. Below, a GPU gets those of Qwen3-30B-A3B, and
// the CPU those of granite-3.1-1b-a400m.
std::vector<ProductShape> ProductAndExperts(int hidden, int qkv, int expert_width, int experts) {
  return {{.inputs = hidden, .outputs = qkv},
          {.kind = ProductKind::kExperts,
           .inputs = hidden,
           .outputs = expert_width,
           .experts = experts,
           .chosen_experts = std::min(8, experts / 2)}};
}

}  // namespace

Sizes SmallSizes() {
  return {Layered("a tiny shape", 2, OneLayerShape(64, 96, 4, 2, 64, 1000)),
          {StepShape::Prefill(32), StepShape::Prefill(96), StepShape::Decode(4, 256)},
          {StepShape::Decode(1, 64), StepShape::Decode(4, 128), StepShape::Prefill(64),
           StepShape::ClosedLoop(2, 64, 8)},
          256,
          kMiB,
          absl::ZeroDuration(),
          {32, 2, 64, absl::ZeroDuration()},
          ProductAndExperts(128, 32, 32, 4),
          {.shrinks = true}};
}

Sizes CpuSizes() {
  return {SmolLm(),
          {StepShape::Prefill(512), StepShape::Prefill(1024), StepShape::Decode(16, 512)},
          {StepShape::Decode(1, 512), StepShape::Decode(16, 512), StepShape::Prefill(512)},
          0,
          std::min(512 * kMiB, UsableMemoryBytes() / 8),
          absl::Milliseconds(300),
          {512, 8, 4096, absl::Milliseconds(300)},
          ProductAndExperts(1024, 2048, 512, 32),
          {.cache_bytes = 64 * kMiB}};
}

Sizes GpuSizes(int64_t free_bytes) {
  // With little KV, launches take so much of the time that no kernel nears the memory's rate. So
  // decode attention is timed on a large batch if the GPU has room for one.
  const StepShape decode =
      free_bytes >= 52 * kGiB ? StepShape::Decode(64, 4096) : StepShape::Decode(16, 2048);
  return {free_bytes >= kLlamaNeedsBytes ? Llama() : SmolLm(),
          {StepShape::Prefill(4096), StepShape::Prefill(8192), decode},
          {StepShape::Decode(1, 1024), StepShape::Decode(1, 32768), StepShape::Decode(8, 2048),
           StepShape::Decode(32, 2048), StepShape::Decode(64, 4096), StepShape::Decode(128, 1024),
           StepShape::Prefill(512), StepShape::Prefill(2048), StepShape::Prefill(8192),
           StepShape::ClosedLoop(8, 1024, 128), StepShape::ClosedLoop(32, 2048, 128),
           StepShape::ClosedLoop(64, 2048, 512)},
          8192,
          std::min({kGiB, free_bytes / 16, UsableMemoryBytes() / 8}),
          absl::Milliseconds(500),
          {4096, 16, 8192, absl::Milliseconds(60)},
          ProductAndExperts(2048, 5120, 768, 128),
          {.cache_bytes = 50 * kMiB}};
}

}  // namespace rekindle::doctor
