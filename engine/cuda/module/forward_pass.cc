#include "engine/cuda/module/forward_pass.h"

#include <cmath>
#include <numbers>
#include <optional>
#include <string_view>
#include <variant>

#include "engine/cuda/kernels/expert_launch.h"
#include "engine/cuda/module/swiglu_plan.h"
#include "engine/cuda/module/weights.h"

namespace rekindle::cuda {
namespace {

Status Launched(cudaError_t error, std::string_view kernel) {
  return error == cudaSuccess ? OkStatus() : Check(error, fmt::format("launching {}", kernel));
}

class ForwardPass {
 public:
  ForwardPass(const ForwardPassResources& resources, const StepLayout& layout, cudaStream_t stream)
      : resources_(resources),
        program_(resources.model.program),
        space_(resources.space),
        layout_(layout),
        stream_(stream) {}

  Status QueueAll() {
    const std::vector<Op>& ops = program_.ops;
    for (size_t i = 0; i < ops.size(); ++i) {
      const auto* linear = std::get_if<op::Linear>(&ops[i]);
      const auto* norm = i + 1 < ops.size() ? std::get_if<op::Norm>(&ops[i + 1]) : nullptr;
      if (linear != nullptr && norm != nullptr && GemmCanAdd(*linear, *norm)) {
        RETURN_IF_ERROR(QueueAddingGemm(*linear, *norm));
        ++i;
      } else if (const int rows = Rows(ValuesWritten(ops[i]).back()); rows > 0) {
        RETURN_IF_ERROR(std::visit([&](const auto& op) { return Queue(op, rows); }, ops[i]));
      }
    }
    return OkStatus();
  }

 private:
  Status Queue(const op::Embed& op, int rows) const {
    const GpuWeights& table = Matrix(op.table, program_.vocab, Width(op.out));
    if (table.is_tiled) {
      return ProductRunner::Embed(TokenRows(), space_.sampled_tokens, At<float>(op.out), table,
                                  op.scale, rows, stream_);
    }
    const EmbedArgs args = {.rows = TokenRows(),
                            .sampled_tokens = space_.sampled_tokens,
                            .table = table.data(),
                            .residual = At<float>(op.out),
                            .hidden = table.columns,
                            .scale = op.scale};
    return Launched(LaunchEmbed(args, rows, stream_), "the embedding");
  }

  Status Queue(const op::Norm& op, int rows) const {
    const NormArgs args = {.residual = At<float>(op.residual),
                           .addend = op.addend ? At<Bf16>(*op.addend) : nullptr,
                           .scale = Vector(op.scale, Width(op.out)),
                           .normed = At<Bf16>(op.out),
                           .hidden = Width(op.out),
                           .epsilon = op.epsilon,
                           .addend_scale = op.addend_scale};
    return Launched(LaunchNorm(args, rows, stream_), "RMSNorm");
  }

  Gemm GemmOf(const op::Linear& op) const {
    return {.in = At<Bf16>(op.in),
            .tokens = Rows(op.out),
            .room = Room(op.out),
            .matrix = &Matrix(op.matrix, Width(op.out), Width(op.in)),
            .bias = Vector(op.bias, Width(op.out)),
            .scale = op.scale,
            .out = At<void>(op.out),
            .out_is_float = IsFloat(program_.values[op.out].kind)};
  }

  Status Queue(const op::Linear& op, int rows) const {
    const Gemm gemm = GemmOf(op);
    if (!gemm.matrix->is_tiled) return resources_.gemm_runner.Multiply(gemm, stream_);
    return resources_.products.Multiply({.in = gemm.in,
                                         .tokens = rows,
                                         .matrix = gemm.matrix,
                                         .bias = gemm.bias,
                                         .scale = gemm.scale,
                                         .out = gemm.out,
                                         .out_is_float = gemm.out_is_float},
                                        stream_);
  }

  bool GemmCanAdd(const op::Linear& linear, const op::Norm& norm) const {
    return norm.addend == linear.out && !linear.bias && Rows(linear.out) >= kAddingGemmRows &&
           !IsTiled(program_.weights[linear.matrix]);
  }

  Status QueueAddingGemm(const op::Linear& linear, op::Norm norm) const {
    Gemm gemm = GemmOf(linear);
    gemm.scale *= norm.addend_scale;
    gemm.out = At<float>(norm.residual);
    gemm.out_is_float = true;
    gemm.adds = true;
    RETURN_IF_ERROR(resources_.gemm_runner.Multiply(gemm, stream_));
    norm.addend.reset();
    return Queue(norm, gemm.tokens);
  }

  Status Queue(const op::GatedLinear& op, int rows) const {
    const int width = Width(op.out);
    const GpuWeights& matrix = Matrix(op.gate_up, 2 * width, Width(op.in));
    const Bf16* in = At<Bf16>(op.in);
    Bf16* out = At<Bf16>(op.out);
    if (matrix.is_tiled) {
      return resources_.products.Multiply({.in = in, .tokens = rows, .matrix = &matrix, .out = out},
                                          stream_);
    }
    const auto plan = PlanFusedSwiGlu(matrix.columns, width, rows, resources_.multiprocessors);
    if (plan && resources_.is_hopper) {
      const FusedSwiGluArgs args = {.normed = in,
                                    .weights = matrix.data(),
                                    .gated = out,
                                    .tokens = rows,
                                    .hidden = matrix.columns,
                                    .width = width,
                                    .tile_columns = plan->tile_columns,
                                    .pairs = plan->pairs};
      return Launched(LaunchFusedSwiGlu(args, stream_), "SwiGLU");
    }
    RETURN_IF_ERROR(resources_.gemm_runner.Multiply(
        {.in = in, .tokens = rows, .room = Room(op.out), .matrix = &matrix, .out = space_.gate_up},
        stream_));
    return Launched(LaunchSwiGlu({space_.gate_up, out, width}, rows, stream_), "SwiGLU");
  }

  // The kernel looks at the step's rows only to find padding. A step whose rows were gathered has
  // none, so it does not matter that the scores' rows are then other ones.
  Status Queue(const op::Route& op, int rows) const {
    const RouteArgs args = {.rows = TokenRows(),
                            .scores = At<float>(op.scores),
                            .choices = At<ExpertChoice>(op.out),
                            .stride = StrideOf(Width(op.scores)),
                            .experts = Width(op.scores),
                            .top_k = op.top_k,
                            .renormalizes = op.renormalizes};
    return Launched(LaunchRoute(args, rows, stream_), "the routing");
  }

  Status Queue(const op::Experts& op, int rows) const {
    const Weight& down = program_.weights[op.down];
    const int top_k = Width(op.routing) / 2;
    const int slots = rows * top_k;
    const GroupArgs grouping = {.choices = At<ExpertChoice>(op.routing),
                                .slots = space_.slots,
                                .slot_rows = space_.slot_rows,
                                .tiles = space_.expert_tiles,
                                .experts = down.experts,
                                .top_k = top_k,
                                .tile_slots = resources_.products.TileSlots(slots, down.experts)};
    RETURN_IF_ERROR(Launched(LaunchGroupChoices(grouping, rows, stream_), "the grouping"));

    ExpertGroups groups = {slots, grouping.tile_slots, grouping.tiles, grouping.slot_rows};
    RETURN_IF_ERROR(
        resources_.products.Multiply({.in = At<Bf16>(op.in),
                                      .tokens = rows,
                                      .matrix = &Matrix(op.gate_up, 2 * down.columns, Width(op.in)),
                                      .out = space_.expert_gated,
                                      .groups = groups},
                                     stream_));
    groups.slot_rows = nullptr;
    RETURN_IF_ERROR(
        resources_.products.Multiply({.in = space_.expert_gated,
                                      .tokens = slots,
                                      .matrix = &Matrix(op.down, Width(op.out), down.columns),
                                      .out = space_.expert_results,
                                      .groups = groups},
                                     stream_));

    const SumExpertsArgs sum = {.choices = grouping.choices,
                                .slots = grouping.slots,
                                .results = space_.expert_results,
                                .shared = op.shared ? At<Bf16>(*op.shared) : nullptr,
                                .out = At<Bf16>(op.out),
                                .width = Width(op.out),
                                .top_k = top_k};
    return Launched(LaunchSumExperts(sum, rows, stream_), "the experts' sum");
  }

  Status Queue(const op::Rope& op, int rows) const {
    const int head_size = program_.kv.full.head_size;
    const RopeArgs args = {
        .rows = TokenRows(),
        .qkv = At<Bf16>(op.qkv),
        .frequencies = space_.rope_frequencies + int64_t{op.frequencies} * (head_size / 2),
        .query_scale = Vector(op.query_scale, head_size),
        .key_scale = Vector(op.key_scale, head_size),
        .epsilon = op.epsilon,
        .kv = Layer(op.kv_layer)};
    const auto launch = program_.kv.type() == KvType::k8Bit ? LaunchCompactRope : LaunchRope;
    return Launched(launch(args, rows, stream_), "RoPE");
  }

  Status Queue(const op::Attention& op, int /*rows*/) const {
    const double log2_scale =
        std::numbers::log2e * op.scale / std::sqrt(program_.kv.full.head_size);
    const AttentionArgs args = {.qkv = At<Bf16>(op.qkv),
                                .attended = At<Bf16>(op.out),
                                .tables = layout_.tables.In(space_.step),
                                .partials = space_.partials,
                                .partial_log_sums = space_.partial_log_sums,
                                .log2_scale = static_cast<float>(log2_scale),
                                .kv = Layer(op.kv_layer)};
    const auto launch = [&](auto launcher, const auto& work, std::string_view kernel) {
      if (work.count == 0) return OkStatus();
      return Launched(launcher(args, work.In(space_.step), work.count, stream_), kernel);
    };
    const bool compact = program_.kv.type() == KvType::k8Bit;
    const auto prefill =
        resources_.is_hopper ? LaunchHopperPrefillAttention : LaunchPrefillAttention;
    RETURN_IF_ERROR(launch(compact ? LaunchCompactPrefillAttention : prefill, layout_.prefill,
                           "prefill attention"));
    RETURN_IF_ERROR(launch(compact ? LaunchCompactDecodeAttention : LaunchDecodeAttention,
                           layout_.decode, "decode attention"));
    return launch(LaunchMergeAttention, layout_.merges, "the merging of attention");
  }

  Status Queue(const op::KeepRows& op, int rows) const {
    if (layout_.all_rows_sample) return OkStatus();
    const GatherArgs args = {layout_.sampled_rows.In(space_.step), At<void>(op.in),
                             At<void>(op.out), static_cast<int>(RowBytes(program_.values[op.in]))};
    return Launched(LaunchGather(args, rows, stream_), "the gathering of rows");
  }

  const TokenRow* TokenRows() const { return layout_.rows.In(space_.step); }
  int Width(ValueId value) const { return program_.values[value].width; }
  int Room(ValueId value) const { return space_.Room(program_.values[value]); }

  // A graph's padding rows are not among the sampled rows, but its kernels run over them too.
  int Rows(ValueId value) const {
    const bool is_gathered = program_.values[value].sampled_rows_only && !layout_.all_rows_sample;
    return is_gathered ? layout_.sampled_rows.count : layout_.rows.count;
  }

  template <typename T>
  T* At(ValueId value) const {
    return static_cast<T*>(static_cast<void*>(space_.Address(value, layout_.all_rows_sample)));
  }

  const GpuWeights& Matrix(WeightId id, int rows, int columns) const {
    const auto& matrix = static_cast<const GpuWeights&>(*resources_.model.weights[id]);
    REKINDLE_CHECK(matrix.rows == rows && matrix.columns == columns);
    return matrix;
  }

  const Bf16* Vector(std::optional<WeightId> id, int size) const {
    return id ? Matrix(*id, 1, size).data() : nullptr;
  }

  KvLayer Layer(int layer) const {
    const KvLayout& kv = program_.kv;
    REKINDLE_CHECK(layer >= 0 && layer < kv.layers);
    const int64_t stride = kv.page_bytes() / kv.layers / int64_t{sizeof(Bf16)};
    return {resources_.kv_pool + layer * stride, kv.layers * stride, kv.heads, kv.kv_heads,
            kv.head_size};
  }

  const ForwardPassResources& resources_;
  const Program& program_;
  const Workspace& space_;
  const StepLayout& layout_;
  const cudaStream_t stream_;
};

}  // namespace

Status QueueForwardPass(const ForwardPassResources& resources, const StepLayout& layout,
                        cudaStream_t stream) {
  return ForwardPass(resources, layout, stream).QueueAll();
}

}  // namespace rekindle::cuda
