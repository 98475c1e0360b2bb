#pragma once

#include <cstdint>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/cuda/kernels/expert_launch.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/recurrent/recurrent_launch.h"
#include "engine/cuda/module/handles.h"
#include "engine/cuda/module/packed_step.h"

namespace rekindle::cuda {

// Holds a backend's device memory, apart from the KV pool. The buffers never move, because CUDA
// graphs point into them.
struct Workspace {
  static int64_t Bytes(const Program& program, const BackendLimits& limits,
                       const StepPacker& packer);
  static StatusOr<Workspace> Allocate(const Program& program, const BackendLimits& limits,
                                      const StepPacker& packer);

  // Queues the zeroing of every value that `program` reads before it writes it.
  Status ZeroUnwrittenValues(const Program& program, cudaStream_t stream) const;

  // Returns the capacity of a value's buffer, in rows.
  int Room(const ValueInfo& value) const { return value.sampled_rows_only ? slices : tokens; }

  // Returns where a value lies in a step. If every row of the step samples a token, KeepRows has
  // nothing to gather, and its output is its input's buffer.
  std::byte* Address(ValueId value, bool all_rows_sample) const {
    return (all_rows_sample ? ungathered_values : values)[value];
  }

  int tokens = 0;
  int slices = 0;

  // Both have an entry for each of Program::values.
  std::vector<std::byte*> values;
  std::vector<std::byte*> ungathered_values;
  ValueId logits = 0;

  // What the program does not need is null.
  std::byte* step = nullptr;  // The running step's arrays.
  Bf16* gate_up = nullptr;    // The product of a GatedLinear, if another kernel applies SwiGLU.
  float* partials = nullptr;
  float* partial_log_sums = nullptr;
  int* slots = nullptr;  // These three are the tables of GroupArgs.
  int* slot_rows = nullptr;
  ExpertTile* expert_tiles = nullptr;
  Bf16* expert_gated = nullptr;  // These two hold the experts' products, with a row for each slot.
  Bf16* expert_results = nullptr;
  ChunkRecord* chunk_records = nullptr;
  float* edited_logits = nullptr;
  Token* sampled_tokens = nullptr;    // The tokens of the last step that sampled any.
  float* rope_frequencies = nullptr;  // The program's tables, end to end.

  std::vector<DeviceBuffer> allocations;
};

// Returns where one of the program's tables starts in Workspace::rope_frequencies. The number of
// tables gives the end of the last.
int64_t RopeTableStart(const Program& program, size_t table);

// A value is FP32 if IsFloat() says so. A kRouting value holds ExpertChoice, and any other is BF16.
bool IsFloat(ValueKind kind);

// These return the distance from one of a value's rows to the next. Only scores and logits are ever
// padded, and a kRouting value has no stride in elements.
int StrideOf(int width);
int64_t RowBytes(const ValueInfo& value);

}  // namespace rekindle::cuda
