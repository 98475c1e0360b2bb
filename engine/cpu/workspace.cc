#include "engine/cpu/workspace.h"

#include <algorithm>
#include <cstdint>

#include "engine/cpu/packed/quantized_kernels.h"
#include "engine/cpu/pages.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/program/buffer_plan.h"

namespace rekindle::cpu {
namespace {

// With this many tokens in a pass, reading a dense model's weights again for each pass costs little
// beside the arithmetic.
constexpr int kDensePassRows = 4 * kMaxTaskRows;
static_assert(kDensePassRows >= Backend::kReadableTokens);
// An expert sees only a part of the tokens, so a model with experts needs longer passes for that.
constexpr int kLongestPassRows = 22 * kMaxTaskRows;
// A wave is long enough to keep every thread busy, and short enough to stay in the caches.
constexpr int kLeastWaveRows = 4 * kMaxTaskRows;
constexpr int kWaveRowsPerThread = 4 * kTileRows;

// The largest sizes over all of a program's Experts.
struct ExpertExtents {
  int outer_width = 0;  // Of an expert's input or its output.
  int inner_width = 0;
  int reordered_width = 0;  // Of an input that must be prepared for each expert separately.
  int sparsity = 1;         // The experts that there are for each one that a token chooses.
};

ExpertExtents ExpertExtentsOf(const Program& program) {
  ExpertExtents most;
  for (const Op& op : program.ops) {
    const auto* experts = std::get_if<op::Experts>(&op);
    if (experts == nullptr) continue;
    const Weight& down = program.weights[experts->down];
    const int chosen = program.values[experts->routing].width / 2;
    most.outer_width = std::max({most.outer_width, down.rows, program.values[experts->in].width});
    most.inner_width = std::max(most.inner_width, down.columns);
    if (const Weight& gate_up = program.weights[experts->gate_up];
        gate_up.encoding.reorders_inputs) {
      most.reordered_width = std::max(most.reordered_width, gate_up.columns);
    }
    most.sparsity = std::max(most.sparsity, down.experts / chosen);
  }
  return most;
}

// Lays allocations end to end. Without memory, it only adds up their sizes.
class Carver {
 public:
  explicit Carver(std::byte* memory) : memory_(memory) {}

  int64_t used_bytes() const { return used_bytes_; }

  std::byte* Take(int64_t size_bytes) {
    std::byte* start = memory_ == nullptr ? nullptr : memory_ + used_bytes_;
    used_bytes_ += RoundUp<int64_t>(size_bytes, kCacheLineBytes);
    return start;
  }

  Rows TakeRows(int rows, int width, bool tiled) {
    width = RoundUp(width, kColumnMultiple);
    if (tiled) rows = RoundUp(rows, kTileRows);
    return {reinterpret_cast<float*>(Take(int64_t{sizeof(float)} * rows * width)), width, tiled};
  }

  std::byte* TakePrepared(int rows, int depth) {
    return Take(rows * static_cast<int64_t>(MaxPreparedRowBytes(RoundUp(depth, kColumnMultiple))));
  }

 private:
  std::byte* memory_;
  int64_t used_bytes_ = 0;
};

Workspace LayOutWorkspace(const Program& program, const BackendLimits& limits, Carver& carver) {
  Workspace space;
  const ExpertExtents experts = ExpertExtentsOf(program);
  space.pass_rows = std::min(kDensePassRows * experts.sparsity, kLongestPassRows);
  const int rows = std::min(space.pass_rows, limits.step_tokens);
  const KvLayout& kv = program.kv;
  const size_t scratch_floats =
      std::max({kMatMulScratchFloats, AttentionScratchFloats(kv.full.head_size),
                AttentionScratchFloats(kv.window.head_size), RecurrenceScratchFloats(kv.state)});
  space.scratch = carver.TakeRows(limits.threads, static_cast<int>(scratch_floats), false);
  for (const std::vector<float>& frequencies : program.rope_frequencies) {
    space.rotations.push_back(
        carver.TakeRows(rows, 2 * static_cast<int>(frequencies.size()), false));
  }
  space.logits = carver.TakeRows(limits.step_slices, program.vocab, false);

  const BufferPlan plan = PlanBuffers(program);
  std::vector<Rows> buffers;
  int widest_operand = 0;
  for (const ValueInfo& buffer : plan.buffers) {
    const bool operand = buffer.kind == ValueKind::kOperand;
    if (operand) widest_operand = std::max(widest_operand, buffer.width);
    const int buffer_rows = buffer.sampled_rows_only ? std::min(rows, limits.step_slices) : rows;
    buffers.push_back(buffer.kind == ValueKind::kLogits
                          ? space.logits
                          : carver.TakeRows(buffer_rows, buffer.width, operand));
  }
  for (const int buffer : plan.buffer_of) {
    space.values.push_back(buffer < 0 ? Rows{} : buffers[buffer]);
  }
  space.prepared = carver.TakePrepared(rows, widest_operand);

  if (experts.inner_width == 0) return space;
  space.wave_rows = std::max(kLeastWaveRows, kWaveRowsPerThread * limits.threads);
  space.wave_inputs = carver.TakeRows(space.wave_rows, experts.outer_width, true).data;
  space.wave_gated = carver.TakeRows(space.wave_rows, experts.inner_width, true).data;
  space.wave_prepared =
      carver.TakePrepared(space.wave_rows, std::max(experts.inner_width, experts.reordered_width));
  space.wave_results = carver.TakeRows(space.wave_rows, experts.outer_width, false).data;
  return space;
}

}  // namespace

StatusOr<Workspace> MapWorkspace(const Program& program, const BackendLimits& limits) {
  Carver measure(nullptr);
  LayOutWorkspace(program, limits, measure);
  ASSIGN_OR_RETURN(std::unique_ptr<HostMemory> memory, MapPages(measure.used_bytes()));
  Carver carver(memory->bytes().data());
  Workspace space = LayOutWorkspace(program, limits, carver);
  space.memory = std::move(memory);
  return space;
}

}  // namespace rekindle::cpu
