#include "tools/doctor/kernel_rates.h"

#include <algorithm>
#include <set>
#include <variant>

#include "engine/check/filtered_model.h"
#include "engine/check/forward_check.h"
#include "engine/weights/load_model.h"

namespace rekindle::doctor {
namespace {

using Work = std::function<double(const Op&)>;

// Makes `op` read one of `inputs` in place of each value that is not in `written`, where one has
// the right kind and width.
void Feed(Op& op, const Program& program, const std::vector<ValueId>& inputs,
          const std::set<ValueId>& written) {
  for (const ValueId value : ValuesRead(op)) {
    const auto input = std::ranges::find(inputs, program.values[value],
                                         [&](ValueId id) { return program.values[id]; });
    if (input != inputs.end() && !written.contains(value)) ReplaceValue(op, value, *input);
  }
}

// Returns a model with only a benchmark's operations, after the few that give them real inputs.
// Those few are timed too, so a rate is understated by a few percent. Every layer works on all
// rows.
Model BenchmarkModel(const Model& whole, const KernelBenchmark& benchmark) {
  // A program starts with the embedding and a norm. Most then have the QKV product, which only
  // attention needs.
  const bool attends = std::ranges::any_of(whole.program.ops, [&](const Op& op) {
    return std::holds_alternative<op::Attention>(op) && benchmark.work(op) > 0;
  });
  const int first_ops = attends ? 3 : 2;
  std::vector<Op> ops(whole.program.ops.begin(), whole.program.ops.begin() + first_ops);
  std::vector<ValueId> inputs;
  for (const Op& op : ops) inputs.push_back(ValuesWritten(op).back());

  Model model =
      FilterModel(whole, [&](int /*index*/, const Op& op) { return benchmark.work(op) > 0; });
  Program& program = model.program;
  for (ValueInfo& value : program.values) {
    value.sampled_rows_only = value.kind == ValueKind::kLogits;
  }
  std::set<ValueId> written;
  for (Op& op : program.ops) {
    const auto* linear = std::get_if<op::Linear>(&op);
    if (linear != nullptr && program.values[linear->out].kind == ValueKind::kLogits) {
      program.values[linear->in].sampled_rows_only = true;
      ops.emplace_back(op::KeepRows{.in = inputs[1], .out = linear->in});
    }
    Feed(op, program, inputs, written);
    written.insert(ValuesWritten(op).back());
  }
  for (int i = 0; i < benchmark.repeats; ++i) {
    ops.insert(ops.end(), program.ops.begin(), program.ops.end());
  }
  program.ops = std::move(ops);
  return model;
}

// Sums `size` over the matrices that one token is multiplied by in `op`. Route counts its scores,
// so that it runs whenever the products around it do.
double MatricesOf(const Op& op, const Program& program, double (*size)(const Weight&)) {
  if (const auto* linear = std::get_if<op::Linear>(&op)) {
    return size(program.weights[linear->matrix]);
  }
  if (const auto* gated = std::get_if<op::GatedLinear>(&op)) {
    return size(program.weights[gated->gate_up]);
  }
  if (const auto* route = std::get_if<op::Route>(&op)) return program.values[route->scores].width;
  const auto* experts = std::get_if<op::Experts>(&op);
  if (experts == nullptr) return 0;
  const Weight& down = program.weights[experts->down];
  const double chosen = program.values[experts->routing].width / 2.0;
  return (size(program.weights[experts->gate_up]) + size(down)) * chosen / down.experts;
}

double FlopsOfToken(const Weight& weight) { return 2 * static_cast<double>(weight.elements()); }
double BytesOf(const Weight& weight) { return static_cast<double>(WeightBytes(weight)); }

template <typename Kind>
bool Is(const Op& op) {
  return std::holds_alternative<Kind>(op);
}

bool Writes(const Op& op, const Program& program, ValueKind kind) {
  return Is<op::Linear>(op) && program.values[std::get<op::Linear>(op).out].kind == kind;
}

bool IsQkvProduct(const Op& op, const Program& program) {
  return Is<op::Linear>(op) && std::ranges::any_of(program.ops, [&](const Op& other) {
           const auto* rope = std::get_if<op::Rope>(&other);
           return rope != nullptr && rope->qkv == std::get<op::Linear>(op).out;
         });
}

template <typename Kind>
Work Each(double work) {
  return [=](const Op& op) { return Is<Kind>(op) ? work : 0; };
}

// Counts the arithmetic for `tokens` in the products that `selects` is true for.
template <typename Selects>
Work Flops(const Program& program, double tokens, Selects selects) {
  return [=, &program](const Op& op) {
    return selects(op) ? tokens * MatricesOf(op, program, FlopsOfToken) : 0;
  };
}

Work QkvFlops(const Program& program, double tokens) {
  return Flops(program, tokens, [&program](const Op& op) { return IsQkvProduct(op, program); });
}

// Counts the bytes that one token reads, either for the logits or for all other products.
Work MatrixBytes(const Program& program, bool of_logits) {
  return [=, &program](const Op& op) {
    return Writes(op, program, ValueKind::kLogits) == of_logits ? MatricesOf(op, program, BytesOf)
                                                                : 0;
  };
}

// Returns how many tokens the tokens at positions [begin, end) attend to, all together.
double Attended(const KvGroup& kv, int begin, int end) {
  double tokens = 0;
  for (int seen = begin + 1; seen <= end; ++seen) {
    tokens += kv.window_tokens > 0 ? std::min(seen, kv.window_tokens) : seen;
  }
  return tokens;
}

double TokenBytes(const KvGroup& kv) {
  return static_cast<double>(kv.layer_bytes()) / kBlockTokens;
}

void AddAttentionBenchmarks(const KvLayout& layout, CacheGroup group,
                            const KernelBenchmarkSizes& sizes, std::vector<KernelBenchmark>& to) {
  const KvGroup& kv = layout[group];
  const std::string name = group == CacheGroup::kWindow ? "window attention" : "attention";
  const auto each = [=](double work) {
    return [=](const Op& op) {
      return Is<op::Attention>(op) && std::get<op::Attention>(op).group == group ? work : 0;
    };
  };
  const StepShape& decode = sizes.decode;
  to.push_back(
      {"prefill " + name, sizes.prefill_attention, Bottleneck::kArithmetic,
       each(4 * Attended(kv, 0, sizes.prefill_attention.prompt_tokens) * kv.query_width())});
  to.push_back(
      {"decode " + name, decode, Bottleneck::kMemory,
       each(TokenBytes(kv) * decode.streams * Attended(kv, decode.context - 1, decode.context))});
}

// A prefill's arithmetic is that of the plain recurrence, which a chunked form may exceed: a head's
// state is multiplied by a vector once or twice, and updated once.
void AddStateBenchmarks(const StateGroup& state, const KernelBenchmarkSizes& sizes,
                        std::vector<KernelBenchmark>& to) {
  using enum Bottleneck;
  const double tokens = sizes.products.prompt_tokens;
  const double numbers = 1.0 * state.value_width() * state.key_size;
  const double moved = 2.0 * sizeof(float) * numbers * sizes.decode.streams;
  const double convolved = 2 * tokens * state.conv_channels() * sizes.activation_bytes;
  const StepShape decode = StepShape::Decode(sizes.decode.streams, 2);
  to.insert(to.end(), {{"convolution", sizes.products, kMemory, Each<op::Conv>(convolved)},
                       {"prefill delta rule", sizes.products, kArithmetic,
                        Each<op::DeltaRule>(6 * numbers * tokens)},
                       {"decode delta rule", decode, kMemory, Each<op::DeltaRule>(moved)},
                       {"prefill state space", sizes.products, kArithmetic,
                        Each<op::StateSpace>(4 * numbers * tokens)},
                       {"decode state space", decode, kMemory, Each<op::StateSpace>(moved)}});
}

double WorkOf(const Program& program, const KernelBenchmark& benchmark) {
  double work = 0;
  for (const Op& op : program.ops) work += benchmark.repeats * benchmark.work(op);
  return work;
}

}  // namespace

std::vector<KernelBenchmark> KernelBenchmarks(const Program& program,
                                              const KernelBenchmarkSizes& sizes) {
  using enum Bottleneck;
  const KvLayout& kv = program.kv;
  const Weight& table = program.weights[std::get<op::Embed>(program.ops.front()).table];
  const double hidden = table.columns;
  const double tokens = sizes.products.prompt_tokens;
  const double element = sizes.activation_bytes;
  const auto rope_bytes = [=, &program](const Op& op) {
    if (!Is<op::Rope>(op)) return 0.0;
    const auto& rope = std::get<op::Rope>(op);
    const KvGroup& group = program.kv[rope.group];
    const double read_and_written = program.values[rope.qkv].width + group.query_width();
    return tokens * (read_and_written * element + TokenBytes(group));
  };
  const auto is_of_experts = [&program](const Op& op) {
    return Is<op::Experts>(op) || Is<op::Route>(op) || Writes(op, program, ValueKind::kScores);
  };
  const auto adding_norms = [=](const Op& op) {
    const bool adds = Is<op::Norm>(op) && std::get<op::Norm>(op).addend;
    return adds ? tokens * hidden * (8 + 2 * element) : 0;
  };
  StepShape sampling = sizes.decode;
  sampling.context = 1;
  StepShape top_p = sampling;
  top_p.top_p = 0.9F;
  std::vector<KernelBenchmark> benchmarks = {
      {"QKV product", sizes.products, kArithmetic, QkvFlops(program, tokens)},
      {"SwiGLU with its product", sizes.products, kArithmetic,
       Flops(program, tokens, Is<op::GatedLinear>)},
      {"experts with their router", sizes.products, kArithmetic,
       Flops(program, tokens, is_of_experts)}};
  AddAttentionBenchmarks(kv, CacheGroup::kFull, sizes, benchmarks);
  AddAttentionBenchmarks(kv, CacheGroup::kWindow, sizes, benchmarks);
  AddStateBenchmarks(kv.state, sizes, benchmarks);
  benchmarks.insert(
      benchmarks.end(),
      {{"all layers' products", StepShape::Decode(1, 1), kMemory, MatrixBytes(program, false)},
       {"logits + greedy draw", sampling, kMemory, MatrixBytes(program, true)},
       {"logits + top-p draw", top_p, kMemory, MatrixBytes(program, true)},
       {"embedding", sizes.products, kMemory,
        Each<op::Embed>(tokens * (BytesOf(table) / table.rows + 4 * hidden)),
        2 * (kv.full.layers + kv.window.layers + kv.state.layers)},
       {"residual + RMSNorm", sizes.products, kMemory, adding_norms},
       {"RoPE + KV write", sizes.products, kMemory, rope_bytes}});
  std::erase_if(benchmarks, [&](const KernelBenchmark& one) { return WorkOf(program, one) == 0; });
  return benchmarks;
}

StatusOr<double> MeasureRate(const StepTimer& timer, const Model& model,
                             const KernelBenchmark& benchmark) {
  ASSIGN_OR_RETURN(const absl::Duration time,
                   timer.Time(BenchmarkModel(model, benchmark), benchmark.step_shape));
  return WorkOf(model.program, benchmark) / absl::ToDoubleSeconds(time);
}

StatusOr<double> MeasureMatrixRate(const StepTimer& timer, int side) {
  // The QKV product of such a layer is square.
  const Program program = ExampleProgram(OneLayerShape(side, 8, side / 128, side / 256, 64, 1024));
  ASSIGN_OR_RETURN(const Model model, RandomModel(program, 1, timer.device));
  return MeasureRate(
      timer, model,
      {"", StepShape::Prefill(side), Bottleneck::kArithmetic, QkvFlops(program, side), 32});
}

}  // namespace rekindle::doctor
