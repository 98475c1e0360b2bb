#include "tools/inspect/model_report.h"

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "core/base/log.h"
#include "core/base/units.h"
#include "core/pool_sizing.h"
#include "core/token.h"
#include "engine/cuda/support.h"

namespace rekindle::inspect {
namespace {

// The sizes are those that nvidia-smi shows. The H100 and the A100 are the models with 80 GB.
constexpr auto kKnownGpus = std::to_array<GpuNeed>({{"h100", 81'559 * kMiB},
                                                    {"h200", 143'771 * kMiB},
                                                    {"a100", 81'920 * kMiB},
                                                    {"l40s", 46'068 * kMiB}});
// An estimate of what each GPU spends on its CUDA context and on a step's buffers.
constexpr int64_t kGpuReserveBytes = 2 * kGiB;

// Returns the tokens of KV that a pool of this many pages has room for.
int64_t TokensIn(int64_t pages, const CacheShape& shape, int context_tokens) {
  const int64_t spare_pages = pages - LeastPoolPages(shape, context_tokens);
  if (spare_pages < 0) return MostTokens(shape, pages, context_tokens);
  if (shape.full_pages > 0) return (BlocksFor(context_tokens) + spare_pages) * kBlockTokens;
  return (pages - shape.state_pages) / shape.window_pages * kBlockTokens;
}

GpuNeed NeedOf(GpuNeed gpu, const ModelFigures& figures, const KvLayout& kv) {
  const int64_t usable_bytes = gpu.memory_bytes - kGpuReserveBytes;
  const int64_t needed_bytes = figures.costs.weight_bytes +
                               LeastPoolPages(kv.shape(), figures.context_tokens) * kv.page_bytes();
  gpu.count = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>((needed_bytes + usable_bytes - 1) / usable_bytes)));
  const int64_t spare_bytes = std::max<int64_t>(0, usable_bytes - figures.costs.weight_bytes);
  gpu.kv_tokens_on_one =
      TokensIn(spare_bytes / kv.page_bytes(), kv.shape(), figures.context_tokens);
  return gpu;
}

std::string_view KvTypeName(KvType type) { return type == KvType::k8Bit ? "8bit" : "16bit"; }

std::string FormatParameters(int64_t count) {
  const auto number = static_cast<double>(count);
  if (number >= 1e9) return fmt::format("{:.1f} billion", number / 1e9);
  return number >= 1e6 ? fmt::format("{:.1f} million", number / 1e6) : std::to_string(count);
}

std::string DescribeParameters(const ProgramCosts& costs) {
  std::string total = FormatParameters(costs.parameters);
  if (costs.active_parameters == costs.parameters) return total;
  return fmt::format("{}, of which a token uses {}", total,
                     FormatParameters(costs.active_parameters));
}

std::string DescribeWeights(const ProgramCosts& costs) {
  std::vector<std::string> parts;
  parts.reserve(costs.weight_bytes_by_format.size());
  for (const auto& [format, size_bytes] : costs.weight_bytes_by_format) {
    parts.push_back(fmt::format("{} {}", FormatSize(size_bytes), FormatName(format)));
  }
  std::string total = FormatSize(costs.weight_bytes);
  return parts.size() < 2 ? total : fmt::format("{} ({})", total, absl::StrJoin(parts, ", "));
}

std::string DescribeNeed(const GpuNeed& gpu) {
  if (gpu.count == 1) return fmt::format("1, with room for {} tokens of KV", gpu.kv_tokens_on_one);
  if (gpu.kv_tokens_on_one == 0) return fmt::format("{}; one cannot hold the weights", gpu.count);
  return fmt::format("{}; one holds a context of only {} tokens", gpu.count, gpu.kv_tokens_on_one);
}

// Returns what a reader must know beside the figures.
std::vector<std::string> NotesOn(const ModelFigures& figures) {
  if (!figures.cuda_support.ok()) {
    return {fmt::format("Only the CPU can run it: {}.", Message(figures.cuda_support))};
  }
  std::vector<std::string> notes;
  if (std::ranges::any_of(figures.gpus, [](const GpuNeed& gpu) { return gpu.count > 1; })) {
    notes.emplace_back("An engine has only one GPU, so it cannot use a count above 1.");
  }
  if (std::ranges::none_of(figures.gpus, &GpuNeed::kv_tokens_on_one)) {
    notes.emplace_back("None of these GPUs holds the weights. The CPU can, given the memory.");
  }
  return notes;
}

}  // namespace

ModelFigures FiguresOf(const ModelConfig& config, int context_tokens) {
  ModelFigures figures;
  figures.family = config.family;
  figures.quantization = QuantizationName(config.quantization);
  figures.costs = CostsOf(config.program);
  const KvLayout& kv = config.program.kv;
  figures.kv_type = kv.type();
  figures.kv_bytes_per_token = (kv.full.layers > 0 ? kv.full : kv.window).bytes_per_token();
  figures.window_tokens = kv.shape().window_tokens;
  figures.window_bytes =
      std::min(figures.window_tokens, context_tokens) * kv.window.bytes_per_token();
  figures.state_bytes = kv.state.bytes();
  figures.context_tokens = context_tokens;
  figures.session_bytes = PagesInUse(kv.shape(), context_tokens) * kv.page_bytes();
  figures.cuda_support = CheckCudaSupport(config.program);
  for (const GpuNeed& gpu : kKnownGpus) figures.gpus.push_back(NeedOf(gpu, figures, kv));
  return figures;
}

std::string AsText(const std::string& model, const ModelFigures& figures) {
  std::string text;
  const auto line = [&](std::string_view label, std::string_view value) {
    text += fmt::format("{:<14}{}\n", label, EscapeControlCharacters(value));
  };
  line("Model", model);
  line("Family", figures.family);
  line("Parameters", DescribeParameters(figures.costs));
  line("Quantisation", figures.quantization);
  line("Weights", DescribeWeights(figures.costs));
  line("Context", fmt::format("{} tokens", figures.context_tokens));
  line("KV", fmt::format("{} a token, {} a context ({})", FormatSize(figures.kv_bytes_per_token),
                         FormatSize(figures.kv_bytes_per_context()), KvTypeName(figures.kv_type)));
  if (figures.window_tokens > 0) {
    line("Window",
         fmt::format("{} a sequence, for its last {} tokens", FormatSize(figures.window_bytes),
                     std::min(figures.window_tokens, figures.context_tokens)));
  }
  line("State", fmt::format("{} a sequence", FormatSize(figures.state_bytes)));
  line("Session",
       fmt::format("{} on the device, at a whole context", FormatSize(figures.session_bytes)));
  text += "\nGPUs that hold the weights and one whole context:\n";
  for (const GpuNeed& gpu : figures.gpus) line(fmt::format("  {}", gpu.name), DescribeNeed(gpu));
  for (const std::string& note : NotesOn(figures)) text += note + "\n";
  return text;
}

std::string AsJson(const ModelReport& report) {
  using Json = nlohmann::ordered_json;
  Json json = {{"model", report.model},
               {"served", report.verdict.ok()},
               {"reason", report.verdict.ok() ? Json() : Json(Message(report.verdict))}};
  if (const std::optional<ModelFigures>& figures = report.figures) {
    json["family"] = figures->family;
    json["parameters"] = figures->costs.parameters;
    json["active_parameters"] = figures->costs.active_parameters;
    json["quantization"] = figures->quantization;
    json["weight_bytes"] = figures->costs.weight_bytes;
    for (const auto& [format, size_bytes] : figures->costs.weight_bytes_by_format) {
      json["weight_bytes_by_format"][std::string(FormatName(format))] = size_bytes;
    }
    json["context_tokens"] = figures->context_tokens;
    json["kv_type"] = KvTypeName(figures->kv_type);
    json["kv_bytes_per_token"] = figures->kv_bytes_per_token;
    json["kv_bytes_per_context"] = figures->kv_bytes_per_context();
    json["window_tokens"] = figures->window_tokens;
    json["window_bytes"] = figures->window_bytes;
    json["state_bytes"] = figures->state_bytes;
    json["session_bytes"] = figures->session_bytes;
    json["runs_on_gpus"] = figures->cuda_support.ok();
    for (const GpuNeed& gpu : figures->gpus) {
      json["gpus"][std::string(gpu.name)] = {{"memory_bytes", gpu.memory_bytes},
                                             {"count", gpu.count},
                                             {"kv_tokens_on_one", gpu.kv_tokens_on_one}};
    }
    json["notes"] = NotesOn(*figures);
  }
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace rekindle::inspect
