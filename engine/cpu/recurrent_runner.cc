#include "engine/cpu/recurrent_runner.h"

#include <hwy/detect_compiler_arch.h>

#include <algorithm>
#include <cstdint>
#include <variant>

#include "core/base/status.h"

#if HWY_ARCH_X86
#include <pmmintrin.h>
#endif

namespace rekindle::cpu {
namespace {

// The inputs and the taps of this many channels fit in the L1 cache.
constexpr int kConvTaskChannels = 512;

// While this exists, the thread takes subnormal numbers as zero. An element of a state that gets no
// new input decays into that range and can stay there, and on many processors each multiplication
// then takes over a hundred cycles.
class FlushSubnormals {
 public:
  FlushSubnormals() { SetMode(mode_ | kFlushBits); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { SetMode(mode_); }

 private:
#if HWY_ARCH_X86
  static constexpr uint64_t kFlushBits = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;
  static uint64_t Mode() { return _mm_getcsr(); }
  static void SetMode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif HWY_ARCH_ARM_A64
  static constexpr uint64_t kFlushBits = 1 << 24;  // This is the bit FZ of the register FPCR.
  static uint64_t Mode() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void SetMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t Mode() { return 0; }
  static void SetMode(uint64_t /*mode*/) {}
#endif

  const uint64_t mode_ = Mode();
};

}  // namespace

RecurrentRunner::RecurrentRunner(const SimdKernels& simd, const ForwardPass& pass,
                                 const PagePool& pages, WorkerPool& pool, const Rows& scratch)
    : simd_(simd),
      pass_(pass),
      shape_(pass.program().kv.state),
      pages_(pages),
      pool_(pool),
      scratch_(scratch) {
  const int channels = shape_.conv_channels();
  for (const Op& op : pass.program().ops) {
    const auto* conv = std::get_if<op::Conv>(&op);
    if (conv == nullptr || taps_.contains(conv->taps)) continue;
    const float* by_channel = pass.VectorOf(conv->taps, channels * shape_.conv_taps);
    std::vector<float>& by_tap = taps_[conv->taps];
    for (int tap = 0; tap < shape_.conv_taps; ++tap) {
      for (int i = 0; i < channels; ++i) by_tap.push_back(by_channel[i * shape_.conv_taps + tap]);
    }
  }
}

StateLayer RecurrentRunner::LayerOf(int state_layer) const {
  REKINDLE_CHECK(state_layer >= 0 && state_layer < shape_.layers);
  return {pages_, pass_.program().kv, state_layer};
}

void RecurrentRunner::Run(const op::Conv& op) {
  const int channels = shape_.conv_channels();
  REKINDLE_CHECK(op.first_column + channels <= pass_.WidthOf(op.in));
  const StateLayer states = LayerOf(op.state_layer);
  const ConvLayer layer = {.shape = shape_,
                           .in = pass_.ValueOf(op.in).From(op.first_column),
                           .taps = taps_.at(op.taps).data(),
                           .bias = pass_.VectorOf(op.bias, channels),
                           .out = pass_.ValueOf(op.out)};
  // No task reaches from one piece into the next.
  const int piece_channels = shape_.piece_channels();
  const int piece_tasks = DivideUp(piece_channels, kConvTaskChannels);
  const int part_tasks = channels / piece_channels * piece_tasks +
                         DivideUp(channels % piece_channels, kConvTaskChannels);
  pool_.Run(static_cast<int>(pass_.parts().size()) * part_tasks, [&](int task, int /*thread*/) {
    const SlicePart& part = pass_.parts()[task / part_tasks];
    const int piece = task % part_tasks / piece_tasks;
    const int within = task % part_tasks % piece_tasks * kConvTaskChannels;
    const int first = piece * piece_channels + within;
    simd_.convolve(
        layer,
        {.state = states.Piece(part.state, shape_.heads + piece) + within,
         .first_row = part.row,
         .rows = part.rows(),
         .first_column = first,
         .columns = std::min({kConvTaskChannels, piece_channels - within, channels - first})});
  });
}

void RecurrentRunner::Run(const op::DeltaRule& op) {
  const Rows qkv = pass_.ValueOf(op.qkv);
  const Rows gates = pass_.ValueOf(op.gates);
  Recur({.shape = shape_,
         .queries = qkv,
         .keys = qkv.From(shape_.key_width()),
         .values = qkv.From(2 * shape_.key_width()),
         .steps = gates.From(shape_.heads),
         .log_rates = pass_.VectorOf(op.log_rates, shape_.heads),
         .step_bias = pass_.VectorOf(op.step_bias, shape_.heads),
         .strengths = gates,
         .out = pass_.ValueOf(op.out)},
        op.state_layer);
}

void RecurrentRunner::Run(const op::StateSpace& op) {
  const Rows vkq = pass_.ValueOf(op.vkq);
  Recur({.shape = shape_,
         .queries = vkq.From(shape_.value_width() + shape_.key_width()),
         .keys = vkq.From(shape_.value_width()),
         .values = vkq,
         .steps = pass_.ValueOf(op.steps).From(op.first_step_column),
         .log_rates = pass_.VectorOf(op.log_rates, shape_.heads),
         .step_bias = pass_.VectorOf(op.step_bias, shape_.heads),
         .skip = pass_.VectorOf(op.skip, shape_.heads),
         .least_step = op.least_step,
         .greatest_step = op.greatest_step,
         .out = pass_.ValueOf(op.out)},
        op.state_layer);
}

void RecurrentRunner::Recur(const RecurrentLayer& layer, int state_layer) {
  const StateLayer states = LayerOf(state_layer);
  // A head's columns are divided only if threads would otherwise be idle, because each task
  // prepares the head's keys and queries for itself.
  const int splits = DivideUp(pool_.threads(), shape_.heads);
  const int columns = RoundUp(DivideUp(shape_.value_size, splits), kColumnMultiple);
  const int head_tasks = DivideUp(shape_.value_size, columns);
  const int part_tasks = shape_.heads * head_tasks;
  pool_.Run(static_cast<int>(pass_.parts().size()) * part_tasks, [&](int task, int thread) {
    const SlicePart& part = pass_.parts()[task / part_tasks];
    const int head = task % part_tasks / head_tasks;
    const int first = task % head_tasks * columns;
    const FlushSubnormals flush;
    simd_.recur(layer, head,
                {.state = states.Piece(part.state, head),
                 .first_row = part.row,
                 .rows = part.rows(),
                 .first_column = first,
                 .columns = std::min(columns, shape_.value_size - first)},
                scratch_.Row(thread));
  });
}

}  // namespace rekindle::cpu
