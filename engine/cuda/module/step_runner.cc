#include "engine/cuda/module/step_runner.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/units.h"
#include "engine/bf16.h"
#include "engine/cuda/module/forward_pass.h"

namespace rekindle::cuda {
namespace {

// Larger steps need no graph: the host launches their kernels faster than the GPU runs them.
constexpr int kMaxGraphRows = 512;
constexpr size_t kMinStagingBytes = 256 * kKiB;

// Graphs have 1, 2, 4, 8, 16, 24, ... 64, 80, ... 128, 160, ... rows.
int NextGraphRows(int rows) {
  if (rows < 8) return 2 * rows;
  return rows + std::max(8, static_cast<int>(std::bit_floor<unsigned>(rows)) / 4);
}

// Returns one element of a value's row, as Backend::ReadValue() gives it.
float ElementOf(const ValueInfo& value, const std::byte* row, int column) {
  if (value.kind == ValueKind::kRouting) {
    const int top_k = value.width / 2;
    const ExpertChoice& choice = reinterpret_cast<const ExpertChoice*>(row)[column % top_k];
    return column < top_k ? static_cast<float>(choice.expert) : choice.share;
  }
  return IsFloat(value.kind) ? reinterpret_cast<const float*>(row)[column]
                             : FloatFromBf16(reinterpret_cast<const Bf16*>(row)[column]);
}

}  // namespace

StatusOr<std::unique_ptr<StepRunner>> StepRunner::Create(const GpuInfo& gpu, const Model& model,
                                                         const BackendLimits& limits,
                                                         cudaStream_t stream) {
  std::unique_ptr<StepRunner> runner(new StepRunner(gpu, model, limits, stream));
  RETURN_IF_ERROR(runner->Allocate(gpu, limits));
  RETURN_IF_ERROR(
      runner->CaptureGraphs(std::min({limits.step_slices, limits.step_tokens, kMaxGraphRows})));
  if (limits.warms_up) RETURN_IF_ERROR(runner->WarmUp(limits));
  // This comes last, because the passes above add their padding rows to the residual.
  RETURN_IF_ERROR(runner->space_.ZeroUnwrittenValues(model.program, stream));
  return runner;
}

StepRunner::StepRunner(const GpuInfo& gpu, const Model& model, const BackendLimits& limits,
                       cudaStream_t stream)
    : model_(model),
      stream_(stream),
      block_bytes_(model.program.kv.page_bytes()),
      is_hopper_(IsHopper(gpu.compute_capability)),
      multiprocessors_(limits.spreads_work ? gpu.multiprocessors : 0),
      packer_(model.program, limits, gpu) {}

Status StepRunner::Allocate(const GpuInfo& gpu, const BackendLimits& limits) {
  ASSIGN_OR_RETURN(space_, Workspace::Allocate(model_.program, limits, packer_));
  ASSIGN_OR_RETURN(gemm_runner_, GemmRunner::Create(gpu));
  ASSIGN_OR_RETURN(products_, ProductRunner::Create(gpu, model_.program, limits));
  ASSIGN_OR_RETURN(kv_pool_, AllocateDevice(limits.blocks * block_bytes_, "the KV pool"));
  return SendRopeFrequencies();
}

Status StepRunner::SendRopeFrequencies() {
  const Program& program = model_.program;
  const size_t size_bytes =
      RopeTableStart(program, program.rope_frequencies.size()) * sizeof(float);
  if (size_bytes == 0) return OkStatus();
  ASSIGN_OR_RETURN(const MappedBuffer staging, AllocateMapped(size_bytes));
  auto* to = reinterpret_cast<float*>(staging.get());
  for (const std::vector<float>& table : program.rope_frequencies) {
    to = std::ranges::copy(table, to).out;
  }
  return CopyNow(space_.rope_frequencies, staging.get(), size_bytes, stream_);
}

Status StepRunner::CaptureGraphs(int max_rows) {
  // No other thread may wait on a stream while it captures, so graphs get a stream of their own.
  ASSIGN_OR_RETURN(const Stream recorder, NewStream());
  StepStaging staging;
  for (int rows = 1; !graphs_.contains(max_rows); rows = std::min(NextGraphRows(rows), max_rows)) {
    // A pass over padding runs first, so that whatever cuBLASLt loads or allocates for a new shape
    // happens outside the capture.
    const PackedStep padding = packer_.Pack({}, rows);
    Status status = Send(padding, staging);
    if (status.ok()) status = Forward(padding.layout, stream_);
    status.Update(Check(cudaStreamSynchronize(stream_), "warming up"));
    RETURN_IF_ERROR(status);
    ASSIGN_OR_RETURN(graphs_[rows], Capture(padding.layout, recorder.get()));
  }
  return OkStatus();
}

// A prompt runs first, so that the GEMM runner also sees the kinds of GEMM that no graph has.
Status StepRunner::WarmUp(const BackendLimits& limits) {
  Slice slice;
  slice.tokens.resize(std::min({kAddingGemmRows, limits.step_tokens, limits.context_tokens}));
  // The results are not used, so page 0 can stand for every page.
  const CacheShape shape = model_.program.kv.shape();
  slice.blocks.resize(BlocksFor(kAddingGemmRows));
  slice.window_pages.resize(slice.blocks.size() * shape.window_pages);
  slice.state_to.resize(shape.state_pages);
  StepStaging staging;
  Status status = Queue({{}, {slice}}, staging);
  if (status.ok()) status = gemm_runner_->WarmUp(stream_);
  status.Update(Check(cudaStreamSynchronize(stream_), "warming up"));
  return status;
}

StatusOr<StepRunner::Graph> StepRunner::Capture(const StepLayout& layout, cudaStream_t recorder) {
  // In the global mode, an allocation by another engine's thread would break the capture.
  RETURN_IF_ERROR(Check(cudaStreamBeginCapture(recorder, cudaStreamCaptureModeThreadLocal),
                        "starting to capture a graph"));
  Status status = Forward(layout, recorder);
  cudaGraph_t captured = nullptr;
  status.Update(Check(cudaStreamEndCapture(recorder, &captured), "capturing a graph"));
  const Owned<cudaGraph_t, cudaGraphDestroy> description(captured);
  RETURN_IF_ERROR(status);
  cudaGraphExec_t graph = nullptr;
  RETURN_IF_ERROR(Check(cudaGraphInstantiateWithFlags(&graph, captured, 0), "building a graph"));
  return Graph(graph);
}

Status StepRunner::Queue(const Step& step, StepStaging& staging) {
  RETURN_IF_ERROR(packer_.Check(step, samples_));
  for (const auto [from, to] : step.copies) {
    if (from == to) continue;
    const CopyArgs args = {Block(from), Block(to), static_cast<int64_t>(block_bytes_)};
    RETURN_IF_ERROR(Check(LaunchCopy(args, stream_), "launching the copy of a block"));
  }
  const auto graph = AllRowsSample(step) ? graphs_.lower_bound(static_cast<int>(step.slices.size()))
                                         : graphs_.end();
  if (graph == graphs_.end()) {
    RETURN_IF_ERROR(Send(packer_.Pack(step), staging));
    RETURN_IF_ERROR(Forward(staging.layout, stream_));
  } else {
    RETURN_IF_ERROR(Send(packer_.Pack(step, graph->first), staging));
    RETURN_IF_ERROR(Check(cudaGraphLaunch(graph->second.get(), stream_), "launching a graph"));
  }
  samples_ = staging.layout.samples.count;
  all_rows_sampled_ = staging.layout.all_rows_sample;
  return samples_ > 0 ? Sample(staging) : OkStatus();
}

Status StepRunner::Send(const PackedStep& packed, StepStaging& staging) {
  if (staging.capacity_bytes < packed.bytes.size()) {
    // Pinning memory stalls the GPU, so the buffer grows in large steps.
    const size_t capacity_bytes = std::max(kMinStagingBytes, 2 * packed.bytes.size());
    ASSIGN_OR_RETURN(staging.buffer, AllocateMapped(capacity_bytes));
    staging.capacity_bytes = capacity_bytes;
  }
  staging.layout = packed.layout;
  std::ranges::copy(packed.bytes, staging.buffer.get());
  const CopyArgs args = {staging.buffer.get(), space_.step,
                         static_cast<int64_t>(staging.layout.device_bytes)};
  return Check(LaunchCopy(args, stream_), "sending a step");
}

Status StepRunner::Forward(const StepLayout& layout, cudaStream_t stream) {
  return QueueForwardPass(
      {model_, space_, kv_pool_.get(), *gemm_runner_, *products_, is_hopper_, multiprocessors_},
      layout, stream);
}

Status StepRunner::Sample(const StepStaging& staging) {
  const StepLayout& layout = staging.layout;
  const SampleArgs args = {.samples = layout.samples.In(space_.step),
                           .edits = layout.edits.In(staging.buffer.get()),
                           .masks = layout.masks.In(staging.buffer.get()),
                           .logits = reinterpret_cast<float*>(space_.values[logits()]),
                           .edited = space_.edited_logits,
                           .vocab = model_.program.vocab,
                           .stride = StrideOf(model_.program.vocab),
                           .sampled_tokens = space_.sampled_tokens,
                           .results = layout.results.In(staging.buffer.get())};
  return Check(LaunchSample(args, samples_, stream_), "launching the sampler");
}

StatusOr<std::vector<float>> StepRunner::Read(ValueId value, int rows) const {
  const ValueInfo& info = model_.program.values[value];
  const std::byte* from = space_.Address(value, all_rows_sampled_);
  REKINDLE_CHECK(from != nullptr && rows <= space_.Room(info));
  std::vector<float> values;
  if (rows == 0) return values;
  const int64_t row_bytes = RowBytes(info);
  ASSIGN_OR_RETURN(const MappedBuffer staging, AllocateMapped(rows * row_bytes));
  RETURN_IF_ERROR(CopyNow(staging.get(), from, rows * row_bytes, stream_));
  values.reserve(static_cast<size_t>(rows) * info.width);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < info.width; ++column) {
      values.push_back(ElementOf(info, staging.get() + row * row_bytes, column));
    }
  }
  return values;
}

}  // namespace rekindle::cuda
