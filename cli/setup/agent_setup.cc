#include "cli/setup/agent_setup.h"

#include <algorithm>
#include <system_error>

#include "core/base/log.h"
#include "core/base/machine.h"
#include "core/base/units.h"
#include "core/pool_sizing.h"
#include "engine/models/model_digest.h"
#include "engine/program/costs.h"
#include "engine/weights/load_model.h"
#include "frontend/conversation/tool_call_format.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

StatusOr<int64_t> HostCacheBytes(const ServeSettings& settings, const Devices& devices) {
  const int64_t spare_bytes = UsableMemoryBytes() - devices.host_bytes;
  if (settings.host_cache_bytes.value_or(0) > spare_bytes) {
    return FailedPrecondition("--host-cache asks for {}, but only {} of memory is left",
                              FormatSize(*settings.host_cache_bytes), FormatSize(spare_bytes));
  }
  return settings.host_cache_bytes.value_or(spare_bytes / 4);
}

// The default depends on the size of each disk and not on its free space. The cache itself uses up
// the free space, so the quota would otherwise shrink with every restart.
int64_t DefaultNvmeBytes(const std::vector<fs::path>& folders) {
  int64_t total_bytes = 0;
  for (const fs::path& folder : folders) {
    std::error_code error;
    fs::path nearest = fs::absolute(folder, error);
    while (nearest.has_relative_path() && !fs::exists(nearest, error)) {
      nearest = nearest.parent_path();
    }
    total_bytes += static_cast<int64_t>(
        std::min<uintmax_t>(fs::space(nearest, error).capacity / 10, 32 * kGiB));
  }
  return total_bytes;
}

// Checks and sets the options of the shared volume. It touches no file, because the volume may
// hang.
Status SetSharedVolume(const ServeSettings& settings, CacheOptions& cache) {
  if (settings.shared_cache_bytes == 0) return OkStatus();
  if (!settings.shared_dir) {
    if (!settings.shared_cache_bytes) return OkStatus();
    return InvalidArgument("--shared-cache needs --shared-dir, the volume that all agents see");
  }
  const auto normal = [](const fs::path& folder) {
    std::error_code error;
    return (fs::absolute(folder, error) / "").lexically_normal();
  };
  if (settings.nvme_cache_bytes != 0 &&
      std::ranges::count(settings.nvme_dirs, normal(*settings.shared_dir), normal) > 0) {
    return InvalidArgument("{} is both --shared-dir and --nvme-dir; give each its own folder",
                           settings.shared_dir->native());
  }
  cache.shared_dir = *settings.shared_dir;
  cache.shared_bytes = settings.shared_cache_bytes.value_or(32 * kGiB);
  return OkStatus();
}

Status SetReuse(const ReuseSettings& settings, const StoredWeights& weights,
                const ModelConfig& config, const Tokenizer& tokenizer, AgentOptions& options) {
  ReuseOptions& reuse = options.scheduling.reuse;
  reuse.eviction = options.cache.eviction = settings.eviction;
  options.cache.predictions = settings.predictions();
  for (const ToolCallFormat& format : kToolCallFormats) {
    const std::optional<Token> token = tokenizer.Find(format.marker);
    if (token && std::ranges::count(reuse.tool_call_tokens, *token) == 0) {
      reuse.tool_call_tokens.push_back(*token);
    }
  }
  if (!options.cache.predictions.contains(PrefetchSource::kSimilar)) return OkStatus();
  const auto sketch = std::make_shared<TokenSketch>();
  reuse.sketch = sketch;
  return ReadEmbeddings(config.program, config.quantization, weights,
                        [&](std::span<const float> row) { sketch->AddToken(row); });
}

void LogPool(const AgentSetup& setup, const KvLayout& kv) {
  const AgentOptions& options = setup.options;
  const CacheShape shape = kv.shape();
  const int64_t pages = options.engines[0].blocks;
  const int context_tokens = options.scheduling.context_tokens;
  const int64_t context_pages = LeastPoolPages(shape, context_tokens);
  const std::string pool = FormatSize(pages * kv.page_bytes());
  const int64_t context_bytes = context_pages * kv.page_bytes();
  if (shape.is_plain()) {
    LogInfo("engines: {} on {}, each with {} of KV ({} tokens)", options.engines.size(),
            setup.devices.description, pool, pages * kBlockTokens);
  } else {
    LogInfo("engines: {} on {}, each with {} of KV and checkpoints; a whole context needs {}",
            options.engines.size(), setup.devices.description, pool, FormatSize(context_bytes));
  }
  if (pages < context_pages) {
    LogWarning(
        "an engine's KV memory is less than the context of {} tokens: prompts of {} or more are "
        "refused, and answers end there; a --device-cache of {}Mi would hold it",
        context_tokens, MostTokens(shape, pages, context_tokens),
        (context_bytes + kMiB - 1) / kMiB);
  }
}

void LogSizes(const AgentSetup& setup, const ModelConfig& config) {
  const Program& loaded = setup.options.engines[0].model->program;
  LogInfo("weights: {}; quantisation: {}", FormatSize(CostsOf(loaded).weight_bytes),
          QuantizationName(config.quantization));
  const AgentOptions& options = setup.options;
  LogPool(setup, config.program.kv);
  std::string folders;
  for (const fs::path& folder : options.cache.nvme_dirs) {
    folders += (folders.empty() ? " in " : ", ") + folder.string();
  }
  LogInfo("host cache: {}; NVMe cache: {}{}", FormatSize(options.cache.host_bytes),
          FormatSize(options.cache.nvme_bytes), options.cache.nvme_bytes > 0 ? folders : "");
  if (options.cache.shared_bytes > 0) {
    LogInfo("shared cache: {} in {}", FormatSize(options.cache.shared_bytes),
            options.cache.shared_dir.native());
  }
}

}  // namespace

StatusOr<int> ContextTokens(std::optional<int> max_model_len, const ModelConfig& config) {
  const int most = config.max_context_tokens;
  if (max_model_len.value_or(0) > most) {
    return InvalidArgument("--max-model-len is {}, but this model's {} is {} tokens",
                           *max_model_len,
                           config.uncapped_context_tokens ? "sliding window" : "context", most);
  }
  return max_model_len.value_or(most);
}

StatusOr<AgentSetup> PlanAgent(const ServeSettings& settings, const Hardware& hardware,
                               const ModelConfig& config) {
  AgentSetup setup;
  AgentOptions& options = setup.options;
  RETURN_IF_ERROR(SetSharedVolume(settings, options.cache));
  SchedulerOptions& scheduling = options.scheduling;
  ASSIGN_OR_RETURN(scheduling.context_tokens, ContextTokens(settings.max_model_len, config));
  scheduling.max_running = settings.max_num_seqs;
  scheduling.max_waiting = settings.max_queue;
  scheduling.target_ttft = settings.slo_ttft;
  scheduling.step_timeout = settings.step_timeout;
  scheduling.max_step_tokens = settings.max_batch_tokens;

  ASSIGN_OR_RETURN(setup.devices, OpenDevices(settings, hardware, config, scheduling));
  scheduling.target_itl = settings.slo_itl.value_or(setup.devices.default_itl);
  options.prices = settings.prices;
  options.power = hardware.power;
  options.node_share_file = settings.node_share_file.value_or("");

  ASSIGN_OR_RETURN(options.cache.host_bytes, HostCacheBytes(settings, setup.devices));
  options.cache.max_age = settings.cache_max_age.value_or(kDefaultCacheMaxAge);
  options.cache.pool = settings.pool;
  options.cache.nvme_dirs = settings.nvme_dirs;
  options.cache.nvme_bytes =
      settings.nvme_cache_bytes.value_or(DefaultNvmeBytes(settings.nvme_dirs));
  return setup;
}

Status LoadAgent(const ServeSettings& settings, const ModelConfig& config,
                 const StoredWeights& weights, const Tokenizer& tokenizer, AgentSetup& setup) {
  AgentOptions& options = setup.options;
  RETURN_IF_ERROR(SetReuse(settings.reuse, weights, config, tokenizer, options));
  RETURN_IF_ERROR(LoadWeights(settings, config, options.scheduling, weights, setup.devices));
  options.engines = setup.devices.engines;

  const StatusOr<fs::path> user_cache = UserCacheFolder();
  const fs::path memo_folder = user_cache.ok() ? *user_cache / "rekindle/digests" : fs::path();
  ASSIGN_OR_RETURN(options.model_digest, ModelDigest(config, weights, memo_folder));

  if (config.uncapped_context_tokens && !settings.max_model_len) {
    LogWarning("the context is the model's sliding window, {} tokens, rather than {}",
               config.max_context_tokens, *config.uncapped_context_tokens);
  }
  LogSizes(setup, config);
  return OkStatus();
}

}  // namespace rekindle
