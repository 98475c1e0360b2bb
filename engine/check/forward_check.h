// Checks a device's forward pass against the reference, one kernel at a time.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/models/example_program.h"
#include "engine/step.h"

namespace rekindle {

// The kernels that have matched the reference, in the order in which they were first checked.
struct CheckedKernels {
  struct Entry {
    std::string name;
    double worst_error = 0;  // As a fraction of the tolerance.
  };

  void Add(std::string_view name, double error);

  std::vector<Entry> entries;
};

// Returns the error for a kernel that failed its check.
Status KernelDiffers(std::string_view name, std::string_view how);

// How a device lays out a KV block. With kGpu the layout is the one in engine/cuda/gpu.h, and the
// check reads the blocks. With kOpaque the check does not know it, so only attention's results can
// show that the KV is right.
enum class KvBlockFormat { kOpaque, kGpu };

// A random model and the steps to run on it. With `ends_after`, such as op::Attention::kName, the
// check stops after the first operation of that name.
struct ForwardCase {
  ExampleShape shape;  // After the last layer's attention, only the sampled rows are checked.
  // Each step has at most Backend::kReadableTokens tokens, and no slice with `carried_from`. No
  // position is written twice.
  std::vector<Step> steps;
  std::string_view ends_after{};
  bool spreads_work = true;
};

ExampleShape OneLayerShape(int hidden, int intermediate, int heads, int kv_heads, int head_size,
                           int vocab);

// SliceOf() returns a slice of arbitrary tokens below `vocab` for one of kCheckSequences sequences,
// which share no block. A sequence's page ids are out of order. For a model with only the full
// group, they are below kCheckBlocks.
inline constexpr int kCheckSequences = 8;
inline constexpr int kCheckBlocks = 16 * kCheckSequences;
Slice SliceOf(int sequence, int position, int tokens, int vocab, bool samples,
              const CacheShape& shape = {});

// Returns the smallest limits that allow `steps`.
BackendLimits LimitsFor(const std::vector<Step>& steps);

// Runs a random model's first operation on `device`, then its first two, and so on. Each
// time it compares what the last one wrote with the reference. The reference then continues from
// the device's values, so rounding errors do not add up, and the first difference is the fault of
// the kernel that the returned error names.
Status CheckForward(Device& device, KvBlockFormat format, const ForwardCase& test,
                    CheckedKernels& checked);

// The same as a ForwardCase, for any program and any weights.
struct ModelCase {
  const Model& model;
  const Model& reference;  // The same program and weights on a reference device.
  std::vector<Step> steps;
  std::string_view ends_after{};
  bool spreads_work = true;
  int first_checked = 0;  // The operations before this one only prepare inputs.
};

Status CheckModel(Device& device, KvBlockFormat format, const ModelCase& test,
                  CheckedKernels& checked);

}  // namespace rekindle
