// The interfaces between an engine and its hardware: a Device holds weights, and a Backend runs
// steps and copies blocks. They are shaped for a GPU: calls only queue work, and completions arrive
// later on a thread that the backend owns.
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
#include "engine/program/program.h"
#include "engine/step.h"
#include "engine/weight_data.h"

namespace rekindle {

// Owns one engine's KV pool, activation buffers and work queues. Only one thread may call it, and
// callbacks must not block. The destructor waits for queued work and its callbacks. After any error
// the backend is unusable.
class Backend {
 public:
  // Receives one token for each slice that has a SampleSpec, in the order of the slices.
  using StepDone = absl::AnyInvocable<void(StatusOr<std::vector<SampledToken>>)>;
  using CopyDone = absl::AnyInvocable<void(Status)>;

  virtual ~Backend() = default;

  // How many steps the engine should keep queued. It is 2 if the device would otherwise sit idle
  // while the next step is planned.
  virtual int pipeline_depth() const = 0;

  // Steps run and complete in order.
  virtual void Run(Step step, StepDone done) = 0;

  // A block moves as one piece of KvLayout::page_bytes() bytes. A copy to the host
  // starts after the queued steps that write the block, and a copy to the device after those that
  // read or write it; see BlockAccessTracker. A copy runs beside all other steps, so the caller
  // must not queue a step that conflicts with it until `done` is called. `host` must come from
  // Device::AllocateHost().
  virtual void CopyToHost(BlockId block, std::span<std::byte> host, CopyDone done) = 0;
  virtual void CopyToDevice(std::span<const std::byte> host, BlockId block, CopyDone done) = 0;

  // Returns the last step's logits before any LogitEdit, as [sampling slices][vocab]. That step
  // must have completed. This is for checking a backend against a reference; serving never calls
  // it.
  virtual std::vector<float> ReadLogits() = 0;
  // ReadValue() returns [rows][width] of a value that the program's last operation wrote in the
  // last step, also for checks. That step must have had at most kReadableTokens tokens. The result
  // is empty if the backend cannot read its values.
  static constexpr int kReadableTokens = 384;
  virtual std::vector<float> ReadValue(ValueId /*value*/, int /*rows*/) { return {}; }
};

// A weight in a device's memory and layout. Immutable; only that device can read it.
class DeviceWeight {
 public:
  virtual ~DeviceWeight() = default;
};

// A program together with its weights on one device. Copies share the weights, so a check can copy
// a model and remove operations from the copy.
struct Model {
  Program program;
  std::vector<std::shared_ptr<const DeviceWeight>> weights;  // One for each of program.weights.
};

// Page-aligned host memory that the device copies to and from at full speed.
class HostMemory {
 public:
  virtual ~HostMemory() = default;
  virtual std::span<std::byte> bytes() = 0;
};

struct BackendLimits {
  int blocks = 0;          // The size of the KV pool.
  int step_tokens = 0;     // The most tokens in one step.
  int step_slices = 0;     // The most slices in one step.
  int context_tokens = 0;  // Every token's position is below this.
  int threads = 1;         // Only a backend that computes on the host uses this.
  // A GPU spreads a small step over so many multiprocessors that none of them loops over several
  // tiles. A check sets this to false so that small inputs exercise those loops too.
  bool spreads_work = true;
  // If set, the backend runs steps of various sizes when it is created. It starts more slowly, but
  // no request pays for the first step of a size.
  bool warms_up = false;
};

// A memory that holds weights: the host's, or one GPU's. All backends of a device share its
// weights. A device must outlive everything that it creates.
class Device {
 public:
  virtual ~Device() = default;

  // Returns a name for the KV's type and layout, and for the arithmetic that computes it. Cached
  // blocks are shared only between devices that give the same name.
  virtual std::string kv_format(KvType type) const = 0;

  // Copies `data` to the device, where it stays packed as `weight.encoding` says. The caller has
  // checked both arguments with CheckWeightData(). Only one thread may call this at a time.
  virtual StatusOr<std::unique_ptr<DeviceWeight>> Upload(const Weight& weight,
                                                         const WeightData& data) = 0;
  virtual StatusOr<std::unique_ptr<HostMemory>> AllocateHost(int64_t size_bytes) = 0;

  // `model` must hold weights that were uploaded to this device, and must outlive the backend. An
  // operation that the device cannot run is refused by name.
  virtual StatusOr<std::unique_ptr<Backend>> NewBackend(const Model& model,
                                                        const BackendLimits& limits) = 0;
};

}  // namespace rekindle
