#include "tools/doctor/attention_references.h"

#include <algorithm>
#include <utility>

#include "tools/doctor/csv.h"

namespace rekindle::doctor {
namespace {

constexpr int kMostHeads = 256;
constexpr int kMostHeadSize = 1024;
constexpr int kMostStreams = 1024;
constexpr int kMostTimedTokens = 1 << 20;

// A file of the gated delta rule names a model in place of its sizes. These are from the configs.
struct KnownState {
  std::string_view model;
  StateGroup state;
};
constexpr KnownState kKnownStates[] = {{"qwen3.5-27b", {0, 48, 16, 128, 128, 4}},
                                       {"qwen3.5-35b-a3b", {0, 32, 16, 128, 128, 4}}};
constexpr StateGroup kNemotronState = {0, 64, 8, 128, 64, 4};

// Heads of 64 are timed with sinks, as gpt-oss has them.
TimedAttention AttentionKernel(const KvGroup& kv, const StepShape& step) {
  const bool has_window = kv.window_tokens > 0;
  const HybridShape shape = {
      .family = kv.head_size == 64 ? HybridFamily::kGptOss : HybridFamily::kGemma4,
      .layers = has_window ? 1 : 0,
      .heads = kv.heads,
      .kv_heads = kv.kv_heads,
      .head_size = kv.head_size,
      .kv_type = kv.type,
      .window_tokens = std::max(1, kv.window_tokens),
      .window_kv_heads = kv.kv_heads,
      .window_head_size = kv.head_size};
  return {fmt::format("attention, {} heads of {} over {} KV heads{}", kv.heads, kv.head_size,
                      kv.kv_heads, has_window ? fmt::format(", window {}", kv.window_tokens) : ""),
          shape, op::Attention::kName, step};
}

// A state's time does not depend on the context, so a decode has the shortest that reads a state.
TimedAttention StateKernel(std::string_view op_name, const StateGroup& state, StepShape step) {
  const bool is_mamba = op_name == op::StateSpace::kName;
  std::string_view name = is_mamba ? "state space" : "delta rule";
  if (op_name == op::Conv::kName) name = "convolution";
  if (step.streams > 0) step.context = 2;
  return {
      fmt::format("{}, {} heads of {} x {}", name, state.heads, state.key_size, state.value_size),
      {.family = is_mamba ? HybridFamily::kNemotronH : HybridFamily::kQwen35,
       .layers = 1,
       .state = state},
      op_name,
      step};
}

// Keeps the shortest time among the columns that start with `prefix`. An empty field was not
// measured, and a row without any time is left out.
Status AddWithTime(TimedAttention kernel, const CsvRow& row, std::string_view prefix,
                   std::vector<TimedAttention>& to) {
  for (const std::string& column : row.header()) {
    if (!column.starts_with(prefix) || !column.ends_with("_ms") || row.Text(column).empty())
      continue;
    ASSIGN_OR_RETURN(const double milliseconds, row.Positive(column));
    kernel.reference_ms = std::min(milliseconds, kernel.reference_ms.value_or(milliseconds));
  }
  if (kernel.reference_ms) to.push_back(std::move(kernel));
  return OkStatus();
}

Status AddAttentionRow(const CsvRow& row, KvType kv_type, std::vector<TimedAttention>& to) {
  KvGroup kv = {.type = kv_type};
  ASSIGN_OR_RETURN(kv.heads, row.Count("num_heads", kMostHeads));
  ASSIGN_OR_RETURN(kv.kv_heads, row.Count("num_key_value_heads", kv.heads));
  ASSIGN_OR_RETURN(kv.head_size, row.Count("head_dim", kMostHeadSize));
  if (kv.heads % kv.kv_heads != 0 || kv.head_size % 16 != 0) {
    return InvalidArgument(
        "num_key_value_heads must divide num_heads, and 16 must divide head_dim");
  }
  if (row.Text("window_size") != "0") {
    ASSIGN_OR_RETURN(kv.window_tokens, row.Count("window_size", kMostTimedTokens));
  }
  StepShape step;
  if (row.Text("batch_size").empty()) {
    ASSIGN_OR_RETURN(step.prompt_tokens, row.Count("tokens", kMostTimedTokens));
  } else {
    ASSIGN_OR_RETURN(step.streams, row.Count("batch_size", kMostStreams));
    ASSIGN_OR_RETURN(step.context, row.Count("context", kMostTimedTokens));
  }
  return AddWithTime(AttentionKernel(kv, step), row, kv_type == KvType::k8Bit ? "fp8_" : "bf16_",
                     to);
}

Status AddDeltaRow(const CsvRow& row, std::vector<TimedAttention>& to) {
  const auto* known = std::ranges::find(kKnownStates, row.Text("model"), &KnownState::model);
  if (known == std::end(kKnownStates)) {
    return InvalidArgument("the sizes of model \"{}\" are unknown", row.Text("model"));
  }
  const std::string_view kernel = row.Text("kernel");
  const std::string_view phase = row.Text("phase");
  if ((kernel != "conv" && kernel != "delta_rule") ||
      (phase != "context" && phase != "generation")) {
    return InvalidArgument("kernel must be conv or delta_rule, and phase context or generation");
  }
  ASSIGN_OR_RETURN(const int batch, row.Count("batch_size", kMostStreams));
  ASSIGN_OR_RETURN(const int tokens, row.Count("seq_len", kMostTimedTokens));
  if (phase == "context" && batch > 1) return OkStatus();
  const StepShape step =
      phase == "context" ? StepShape::Prefill(tokens) : StepShape::Decode(batch, 1);
  const std::string_view name = kernel == "conv" ? op::Conv::kName : op::DeltaRule::kName;
  return AddWithTime(StateKernel(name, known->state, step), row, "", to);
}

Status AddAttentionFile(const std::filesystem::path& path, KvType kv_type,
                        std::vector<TimedAttention>& to) {
  ASSIGN_OR_RETURN(const CsvFile file, CsvFile::Read(path));
  if (file.Has({"num_heads", "num_key_value_heads", "head_dim", "window_size"})) {
    return file.ForEachRow([&](const CsvRow& row) { return AddAttentionRow(row, kv_type, to); });
  }
  if (!file.Has({"model", "phase", "kernel", "batch_size", "seq_len"})) return file.UnknownHeader();
  return file.ForEachRow([&](const CsvRow& row) { return AddDeltaRow(row, to); });
}

}  // namespace

// The shapes are those of gpt-oss's window, Qwen3.5-35B-A3B, Gemma-4-26B-A4B's full attention, and
// Nemotron 3.5 Lightning.
std::vector<TimedAttention> UsualAttention(const std::vector<StepShape>& steps, KvType kv_type) {
  std::vector<TimedAttention> kernels;
  for (const KvGroup& kv : {KvGroup{0, 64, 8, 64, kv_type, 128}, KvGroup{0, 16, 2, 256, kv_type},
                            KvGroup{0, 16, 2, 512, kv_type}}) {
    for (const StepShape& step : steps) kernels.push_back(AttentionKernel(kv, step));
  }
  for (const std::string_view name :
       {op::Conv::kName, op::DeltaRule::kName, op::StateSpace::kName}) {
    const StateGroup& state =
        name == op::StateSpace::kName ? kNemotronState : kKnownStates[1].state;
    for (const StepShape& step : steps) kernels.push_back(StateKernel(name, state, step));
  }
  return kernels;
}

StatusOr<std::vector<TimedAttention>> ReadTimedAttention(
    const std::vector<std::filesystem::path>& paths, KvType kv_type) {
  std::vector<TimedAttention> kernels;
  for (const std::filesystem::path& path : paths) {
    ASSIGN_OR_RETURN(const auto files, ListCsvFiles(path, {"attention_", "gdn_"}));
    for (const auto& file : files) RETURN_IF_ERROR(AddAttentionFile(file, kv_type, kernels));
  }
  if (kernels.empty() && !paths.empty()) {
    return InvalidArgument("{} has no time of attention or of the delta rule",
                           paths.front().string());
  }
  return kernels;
}

}  // namespace rekindle::doctor
