#include "engine/cuda/module/recurrent_ops.h"

#include "engine/cuda/kernels/recurrent/recurrent_launch.h"
#include "engine/cuda/support.h"

namespace rekindle::cuda {
namespace {

static_assert(kMostTaps == kMaxConvTaps && kMostKeySize == kCudaMostStateKeySize);

// Returns a layer's pieces from number `first` on.
StatePieces PiecesOf(const PassContext& pass, int layer, int first) {
  const KvLayout& kv = pass.program.kv;
  REKINDLE_CHECK(layer >= 0 && layer < kv.state.layers);
  return {.pool = reinterpret_cast<char*>(pass.resources.kv_pool),
          .tables = pass.OnGpu(pass.layout.tables),
          .page_bytes = kv.page_bytes(),
          .piece_bytes = static_cast<int>(kv.state.piece_bytes()),
          .pieces_per_page = kv.pieces_per_page(),
          .first_piece = layer * kv.state.layer_pieces() + first};
}

StateWork StateWorkOf(const PassContext& pass) {
  const StepLayout& layout = pass.layout;
  return {.decodes = pass.OnGpu(layout.state_decode),
          .prefills = pass.OnGpu(layout.state_prefill),
          .chunks = pass.OnGpu(layout.state_chunks),
          .decode_count = layout.state_decode.count,
          .prefill_count = layout.state_prefill.count,
          .chunk_count = layout.state_chunks.count};
}

// Returns the arguments that both rules have. `op` is a DeltaRule or a StateSpace, and `in` has its
// queries, keys and values.
RuleArgs RuleArgsOf(const PassContext& pass, Rule rule, const auto& op, ValueId in) {
  const StateGroup& state = pass.program.kv.state;
  REKINDLE_CHECK(pass.Width(in) == state.conv_channels() &&
                 pass.Width(op.out) == state.value_width());
  const Bf16* first = pass.At<Bf16>(in);
  const Bf16* keys = first + (rule == Rule::kDelta ? state.key_width() : state.value_width());
  const Bf16* last = keys + state.key_width();
  return {.rule = rule,
          .state = PiecesOf(pass, op.state_layer, 0),
          .work = StateWorkOf(pass),
          .queries = rule == Rule::kDelta ? first : last,
          .keys = keys,
          .values = rule == Rule::kDelta ? last : first,
          .stride = state.conv_channels(),
          .out = pass.At<Bf16>(op.out),
          .heads = state.heads,
          .key_heads = state.key_heads,
          .key_size = state.key_size,
          .value_size = state.value_size,
          .log_rates = pass.Precise(op.log_rates, state.heads),
          .step_bias = pass.Precise(op.step_bias, state.heads),
          .records = pass.space.chunk_records};
}

Status QueueRule(const PassContext& pass, const RuleArgs& args) {
  if (args.work.decode_count > 0) {
    RETURN_IF_ERROR(Launched(LaunchDecodeRule(args, pass.stream), "the decoding of states"));
  }
  if (args.work.prefill_count == 0) return OkStatus();
  RETURN_IF_ERROR(Launched(LaunchRecordChunks(args, pass.stream), "the preparation of chunks"));
  const auto scan = pass.resources.is_hopper ? LaunchHopperScan : LaunchWarpScan;
  return Launched(scan(args, pass.stream), "the scan of chunks");
}

}  // namespace

Status QueueOp(const PassContext& pass, const op::Conv& op, int /*rows*/) {
  const StateGroup& state = pass.program.kv.state;
  const int channels = state.conv_channels();
  REKINDLE_CHECK(op.first_column + channels <= pass.Width(op.in) && pass.Width(op.out) == channels);
  const ConvArgs args = {.state = PiecesOf(pass, op.state_layer, state.heads),
                         .work = StateWorkOf(pass),
                         .in = pass.At<Bf16>(op.in) + op.first_column,
                         .out = pass.At<Bf16>(op.out),
                         .weights = pass.Precise(op.taps, channels * state.conv_taps),
                         .bias = pass.Precise(op.bias, channels),
                         .in_stride = StrideOf(pass.Width(op.in)),
                         .channels = channels,
                         .piece_channels = state.piece_channels(),
                         .taps = state.conv_taps};
  if (args.work.decode_count > 0) {
    RETURN_IF_ERROR(Launched(LaunchDecodeConv(args, pass.stream), "the convolution"));
  }
  if (args.work.prefill_count == 0) return OkStatus();
  return Launched(LaunchPrefillConv(args, pass.stream), "the convolution");
}

Status QueueOp(const PassContext& pass, const op::DeltaRule& op, int /*rows*/) {
  RuleArgs args = RuleArgsOf(pass, Rule::kDelta, op, op.qkv);
  REKINDLE_CHECK(pass.Width(op.gates) == 2 * args.heads);
  args.gate_stride = StrideOf(pass.Width(op.gates));
  args.gates = pass.At<float>(op.gates);
  return QueueRule(pass, args);
}

Status QueueOp(const PassContext& pass, const op::StateSpace& op, int /*rows*/) {
  RuleArgs args = RuleArgsOf(pass, Rule::kStateSpace, op, op.vkq);
  REKINDLE_CHECK(op.first_step_column + args.heads <= pass.Width(op.steps));
  args.gate_stride = StrideOf(pass.Width(op.steps));
  args.steps = pass.At<Bf16>(op.steps) + op.first_step_column;
  args.skip = pass.Precise(op.skip, args.heads);
  args.least_step = op.least_step;
  args.greatest_step = op.greatest_step;
  return QueueRule(pass, args);
}

Status QueueOp(const PassContext& pass, const op::GatedNorm& op, int rows) {
  const int width = pass.Width(op.out);
  const int scale_size = pass.program.weights[op.scale].columns;
  REKINDLE_CHECK(width % op.run_columns == 0 &&
                 (scale_size == width || scale_size == op.run_columns));
  const GatedNormArgs args = {.in = pass.At<Bf16>(op.in),
                              .gate = pass.At<Bf16>(op.gate) + op.first_gate_column,
                              .scale = pass.Precise(op.scale, scale_size),
                              .out = pass.At<Bf16>(op.out),
                              .width = width,
                              .gate_stride = StrideOf(pass.Width(op.gate)),
                              .run_columns = op.run_columns,
                              .scale_size = scale_size,
                              .epsilon = op.epsilon,
                              .gates_first = op.gates_first};
  return Launched(LaunchGatedNorm(args, rows, pass.stream), "the gated norm");
}

}  // namespace rekindle::cuda
