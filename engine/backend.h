// The seam between an engine and its hardware, shaped for a GPU: work is queued, and completions
// arrive later on a thread of the backend's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "core/base/status.h"
#include "core/generator.h"
#include "engine/kernels.h"
#include "engine/step.h"

namespace rekindle {

// One engine's KV pool, activations and queues. One thread calls it. Callbacks must not block.
// Destruction waits for queued work and its callbacks. After any error the backend is unusable.
class Backend {
 public:
  // One token for each slice that draws, in order.
  using StepDone = absl::AnyInvocable<void(StatusOr<std::vector<SampledToken>>)>;
  using CopyDone = absl::AnyInvocable<void(Status)>;

  virtual ~Backend() = default;

  // How many steps to keep queued: 2 where planning would otherwise leave the device idle.
  virtual int pipeline_depth() const = 0;

  // Steps run and complete in order.
  virtual void Run(Step step, StepDone done) = 0;

  // A block moves as one piece of kBlockTokens * kv_bytes_per_token() bytes. A copy starts after
  // the queued steps that write the block (or, for a copy to the device, read it), and runs beside
  // all others; see BlockAccessTracker. Later steps must not do so until `done`. `host` is from
  // Device::AllocateHost().
  virtual void CopyToHost(BlockId block, std::span<std::byte> host, CopyDone done) = 0;
  virtual void CopyToDevice(std::span<const std::byte> host, BlockId block, CopyDone done) = 0;

  // [drawing slices][vocab] of the last step, which must have completed, before any edit. For
  // checking a backend against a reference; serving never calls it.
  virtual std::vector<float> ReadLogits() = 0;
  // Likewise, [rows][width] of an activation as a step of at most kReadableTokens left it. Empty
  // if the backend cannot tell.
  static constexpr int kReadableTokens = 384;
  virtual std::vector<float> ReadActivation(Activation /*activation*/, int /*rows*/) { return {}; }
};

enum class ElementType { kBf16, kF16, kF32 };

// A row-major tensor of a checkpoint, not necessarily aligned. A vector has one row.
struct TensorView {
  ElementType type = ElementType::kBf16;
  int64_t rows = 0;
  int64_t columns = 0;
  const std::byte* data = nullptr;
};

enum class WeightsKind {
  kVector,  // The parts end to end: a norm's scale or a bias.
  kMatrix,  // The parts' rows stacked, [out][in]: for MatMul(), and for Embed().
  kGateUp,  // Two parts of one shape, gate then up: for SwiGlu().
};

// Page-aligned host memory that the device copies to and from at full speed.
class HostMemory {
 public:
  virtual ~HostMemory() = default;
  virtual std::span<std::byte> bytes() = 0;
};

struct BackendLimits {
  int blocks = 0;          // The KV pool's size.
  int step_tokens = 0;     // The most tokens in one step.
  int step_slices = 0;     // The most slices in one step.
  int context_tokens = 0;  // Positions are below this.
  int threads = 1;         // For a backend that computes on the host.
  // A GPU spreads a small step so thinly that its kernels' pipelines never refill. A check turns
  // that off to reach them.
  bool spreads_work = true;
  bool warms_up = false;  // Whether to start more slowly, so that no step is the first of its size.
};

// A memory that holds weights: the host's, or one GPU's. Its backends share those weights. It
// outlives all that it makes.
class Device {
 public:
  virtual ~Device() = default;

  // Names the KV's type and layout and the arithmetic that fills it. Cached blocks are shared only
  // between devices that agree on this.
  virtual std::string kv_format(KvType type) const = 0;

  // Copies `parts`, which need not outlive the call and may differ in type.
  virtual StatusOr<std::unique_ptr<Weights>> Upload(WeightsKind use,
                                                    std::span<const TensorView> parts) = 0;
  virtual StatusOr<std::unique_ptr<HostMemory>> AllocateHost(int64_t size_bytes) = 0;

  // `network` holds this device's weights and outlives the backend.
  virtual StatusOr<std::unique_ptr<Backend>> NewBackend(const Network& network,
                                                        const BackendLimits& limits) = 0;
};

}  // namespace rekindle
