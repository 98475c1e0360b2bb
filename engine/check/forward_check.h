#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/filtered_network.h"
#include "engine/models/model_config.h"
#include "engine/step.h"

namespace rekindle {

// The kernels that have matched, in the order met.
struct CheckedKernels {
  struct Entry {
    std::string name;
    double worst_error = 0;  // As a share of the tolerance.
  };

  void Add(std::string_view name, double error);

  std::vector<Entry> entries;
};

Status KernelDiffers(std::string_view name, std::string_view how);

// How a device stores KV: in its own way, so that only attention can show it right, or as `Gpu`
// documents it.
enum class KvBlockFormat { kOpaque, kGpu };

struct ForwardCase {
  ModelShape shape;  // After the last layer's attention, only the rows that draw are left.
  ModelFeatures features;
  // Each has at most Backend::kReadableTokens, none carried. No position is written twice.
  std::vector<Step> steps;
  std::optional<Kernel> ends_after = std::nullopt;
  bool spreads_work = true;
};

// A one-layer shape with a usual epsilon and RoPE.
ModelShape OneLayerShape(int hidden, int intermediate, int heads, int kv_heads, int head_size,
                         int vocab);

// Arbitrary tokens below `vocab` for one of several sequences, which share no block. A sequence's
// blocks are out of order, and below kCheckBlocks.
inline constexpr int kCheckSequences = 8;
inline constexpr int kCheckBlocks = 16 * kCheckSequences;
Slice SliceOf(int sequence, int position, int tokens, int vocab, bool samples);

// The least that `steps` need.
BackendLimits LimitsFor(const std::vector<Step>& steps);

// Runs a random transformer's first call on `device`, then its first two, and so on, each time
// comparing what the last one wrote with the reference. The reference goes on from the device's
// values, so errors do not add up and the first to show belongs to the kernel that is named.
Status CheckForward(Device& device, KvBlockFormat layout, const ForwardCase& test,
                    CheckedKernels& checked);

}  // namespace rekindle
