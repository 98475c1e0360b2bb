#include "engine/cuda/module/workspace.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "engine/cuda/module/product_runner.h"
#include "engine/cuda/module/weights.h"
#include "engine/program/buffer_plan.h"

namespace rekindle::cuda {
namespace {

// The elements of each scratch buffer, which all operations share.
struct ScratchSizes {
  int64_t gate_up = 0;
  int64_t slots = 0;
  int64_t expert_tiles = 0;
  int64_t expert_gated = 0;
  int64_t expert_results = 0;
};

ScratchSizes ScratchFor(const Program& program, const Workspace& space) {
  ScratchSizes sizes;
  const auto need = [](int64_t& size, int64_t elements) { size = std::max(size, elements); };
  for (const Op& op : program.ops) {
    if (const auto* gated = std::get_if<op::GatedLinear>(&op)) {
      const Weight& matrix = program.weights[gated->gate_up];
      const int64_t rows = space.Room(program.values[gated->out]);
      if (!IsTiled(matrix)) need(sizes.gate_up, rows * matrix.rows);
    } else if (const auto* experts = std::get_if<op::Experts>(&op)) {
      const Weight& down = program.weights[experts->down];
      const ValueInfo& routing = program.values[experts->routing];
      const int slots = space.Room(routing) * (routing.width / 2);
      need(sizes.slots, slots);
      need(sizes.expert_tiles,
           MostExpertTiles(slots, down.experts, ProductRunner::kLeastTileSlots));
      need(sizes.expert_gated, int64_t{slots} * down.columns);
      need(sizes.expert_results, int64_t{slots} * down.rows);
    }
  }
  return sizes;
}

// Returns a workspace that has its capacities, but no memory yet.
Workspace EmptyWorkspace(const BackendLimits& limits) {
  Workspace space;
  space.tokens = limits.step_tokens;
  space.slices = std::min(limits.step_slices, limits.step_tokens);
  return space;
}

int64_t BufferBytes(const Workspace& space, const ValueInfo& value) {
  return space.Room(value) * RowBytes(value);
}

// Calls `visit(pointer, elements)` for each buffer that holds none of the program's values.
template <typename Visit>
void ForEachOtherBuffer(Workspace& space, const Program& program, const StepPacker& packer,
                        Visit visit) {
  int64_t partial_heads = 0;
  int64_t partial_elements = 0;
  for (const CacheGroup group : kAttentionGroups) {
    const int64_t heads = int64_t{packer.MaxPartialRows(group)} * program.kv[group].kv_heads;
    partial_heads = std::max(partial_heads, heads);
    partial_elements = std::max(partial_elements, heads * program.kv[group].head_size);
  }
  const ScratchSizes scratch = ScratchFor(program, space);
  visit(space.step, packer.MaxDeviceBytes());
  visit(space.gate_up, scratch.gate_up);
  visit(space.partials, partial_elements);
  visit(space.partial_log_sums, partial_heads);
  visit(space.slots, scratch.slots);
  visit(space.slot_rows, scratch.slots);
  visit(space.expert_tiles, scratch.expert_tiles);
  visit(space.expert_gated, scratch.expert_gated);
  visit(space.expert_results, scratch.expert_results);
  const int state_heads = program.kv.state.layers > 0 ? program.kv.state.heads : 0;
  visit(space.chunk_records, int64_t{MostChunks(space.tokens, space.slices)} * state_heads);
  visit(space.edited_logits, int64_t{space.slices} * StrideOf(program.vocab));
  visit(space.sampled_tokens, space.slices);
  visit(space.rope_frequencies, RopeTableStart(program, program.rope_frequencies.size()));
}

ValueId LogitsOf(const Program& program) {
  const auto found = std::ranges::find(program.values, ValueKind::kLogits, &ValueInfo::kind);
  REKINDLE_CHECK(found != program.values.end());
  return static_cast<ValueId>(found - program.values.begin());
}

// Returns the values that an operation, or the sampler, reads although nothing has written them.
// Only a program from which operations were removed has any.
std::vector<ValueId> UnwrittenValues(const Program& program) {
  std::vector<ValueId> unwritten;
  std::vector<bool> is_written(program.values.size());
  const auto read = [&](ValueId value) {
    if (!is_written[value]) unwritten.push_back(value);
  };
  for (const Op& op : program.ops) {
    std::ranges::for_each(ValuesRead(op), read);
    for (const ValueId value : ValuesWritten(op)) is_written[value] = true;
  }
  read(LogitsOf(program));
  return unwritten;
}

}  // namespace

int64_t Workspace::Bytes(const Program& program, const BackendLimits& limits,
                         const StepPacker& packer) {
  Workspace space = EmptyWorkspace(limits);
  int64_t total = 0;
  for (const ValueInfo& buffer : PlanBuffers(program).buffers) total += BufferBytes(space, buffer);
  ForEachOtherBuffer(space, program, packer,
                     [&]<typename T>(T*, int64_t elements) { total += elements * sizeof(T); });
  return total;
}

StatusOr<Workspace> Workspace::Allocate(const Program& program, const BackendLimits& limits,
                                        const StepPacker& packer) {
  Workspace space = EmptyWorkspace(limits);
  Status status;
  const auto allocate = [&]<typename T>(T*& pointer, int64_t elements) {
    if (elements == 0) return;
    StatusOr<DeviceBuffer> buffer = AllocateDevice(elements * sizeof(T), "a step's activations");
    if (!buffer.ok()) return status.Update(buffer.status());
    pointer = reinterpret_cast<T*>(space.allocations.emplace_back(*std::move(buffer)).get());
  };
  const BufferPlan plan = PlanBuffers(program);
  std::vector<std::byte*> buffers;
  for (const ValueInfo& buffer : plan.buffers) {
    allocate(buffers.emplace_back(), BufferBytes(space, buffer));
  }
  ForEachOtherBuffer(space, program, packer, allocate);
  RETURN_IF_ERROR(status);

  for (const int buffer : plan.buffer_of) {
    space.values.push_back(buffer < 0 ? nullptr : buffers[buffer]);
  }
  space.logits = LogitsOf(program);
  // No other value can take over the input's buffer, since all later ones have sampled rows only.
  space.ungathered_values = space.values;
  for (const Op& op : program.ops) {
    if (const auto* keep = std::get_if<op::KeepRows>(&op)) {
      space.ungathered_values[keep->out] = space.values[keep->in];
    }
  }
  return space;
}

Status Workspace::ZeroUnwrittenValues(const Program& program, cudaStream_t stream) const {
  for (const ValueId value : UnwrittenValues(program)) {
    const int64_t size_bytes = BufferBytes(*this, program.values[value]);
    RETURN_IF_ERROR(
        Check(cudaMemsetAsync(values[value], 0, size_bytes, stream), "zeroing a buffer"));
  }
  return OkStatus();
}

int64_t RopeTableStart(const Program& program, size_t table) {
  int64_t start = 0;
  for (size_t i = 0; i < table; ++i) start += std::ssize(program.rope_frequencies[i]);
  return start;
}

bool IsFloat(ValueKind kind) {
  return kind == ValueKind::kResidual || kind == ValueKind::kScores || kind == ValueKind::kLogits;
}

int StrideOf(int width) { return RoundUp(width, kWidthMultiple); }

int64_t RowBytes(const ValueInfo& value) {
  if (value.kind == ValueKind::kRouting) return value.width / 2 * int64_t{sizeof(ExpertChoice)};
  return StrideOf(value.width) * (IsFloat(value.kind) ? 4 : int64_t{sizeof(Bf16)});
}

}  // namespace rekindle::cuda
