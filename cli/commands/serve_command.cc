#include <memory>

#include "agent/cache/cache_options.h"
#include "cli/commands/commands.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/price_flags.h"
#include "core/base/machine.h"

namespace rekindle {
namespace {

constexpr int kDefaultClusterPort = 8001;

std::vector<Flag> ServeFlags(ServeSettings& to) {
  const FlagType<int> count = IntegerValue(1);
  const FlagType<int> workers = IntegerValue(1, 4096);
  std::vector<Flag> flags = {
      RevisionFlag(to.revision),
      {"served-model-name", to.served_model_names, TextValue("NAME"),
       "What clients call the model; repeatable [MODEL]"},
      {"pool", to.pool, TextValue("NAME"), "The pool label on metrics"},

      DeviceFlag(to.device),
      {"engines", to.engines, workers, "Engines; on the CPU they share the weights"},
      {"threads", to.threads, workers, "CPU threads, divided among the engines"},
      QuantizationFlag(to.quantization),

      MaxModelLenFlag(to.max_model_len),
      {"max-num-seqs", to.max_num_seqs, count, "Requests that an engine runs at once"},
      {"max-queue", to.max_queue, count, "Requests that may wait for an engine; more get a 429"},
      {"max-batch-tokens", to.max_batch_tokens, count, "The most tokens in one step"},
      {"slo-ttft", to.slo_ttft, TimeValue(absl::Milliseconds(1)),
       "The target time to a first token"},
      {"slo-itl", to.slo_itl, TimeValue(absl::Milliseconds(1)), "The target time between tokens"},
      {"step-timeout", to.step_timeout, TimeValue(absl::Seconds(1)),
       "A step that takes longer, and far longer than it should, is stuck"},
      {"stall-timeout", to.stall_timeout, TimeValue(absl::Seconds(1)),
       "Exit if downloading or loading the model makes no progress for this long"},

      {"kv-type", to.kv_type, KvTypeValue(), "How KV is stored, in every tier"},
      {"device-cache", to.device_cache_bytes, SizeValue(1), "KV memory per engine"},
      {"host-cache", to.host_cache_bytes, SizeValue(), "KV cache in host memory; 0 turns it off"},
      {"nvme-cache", to.nvme_cache_bytes, SizeValue(), "KV cache on disk; 0 turns it off"},
      {"nvme-dir", to.nvme_dirs, PathValue("DIR"),
       "A folder for --nvme-cache; repeatable [~/.cache/rekindle/kv]"},
      {"shared-dir", to.shared_dir, PathValue("DIR"), "A volume that all agents see, for KV cache"},
      {"shared-cache", to.shared_cache_bytes, SizeValue(),
       "The quota in --shared-dir, of all agents together; 0 turns it off [32Gi]"},
      {"cache-max-age", to.cache_max_age, MaxAgeValue(),
       fmt::format("Removes cached blocks that nobody has used for this long [{}]",
                   FormatTime(kDefaultCacheMaxAge))},
  };
  AppendFlags(flags, ReuseFlags(to.reuse));
  AppendFlags(flags, TemplateFlags(to.templates));
  AppendFlags(flags, ApiFlags(to));
  AppendFlags(flags, PriceFlags(to.prices, to.power));
  flags.emplace_back("node-share-file", to.node_share_file, PathValue("FILE"),
                     "Holds the part of the node's price that this agent bears, such as 0.5");
  return flags;
}

Status FillInNvmeFolder(ServeSettings& settings) {
  if (!settings.nvme_dirs.empty() || settings.nvme_cache_bytes == 0) return OkStatus();
  const StatusOr<std::filesystem::path> cache = UserCacheFolder();
  if (!cache.ok()) {
    return FailedPrecondition("{}, or give --nvme-dir or --nvme-cache 0", Message(cache.status()));
  }
  settings.nvme_dirs = {*cache / "rekindle" / "kv"};
  return OkStatus();
}

Command ServingCommand(std::string name, std::string summary,
                       const std::shared_ptr<ServeSettings>& settings, ServeFunction serve) {
  return {
      .name = std::move(name),
      .summary = std::move(summary),
      .argument = ModelArgument(settings->model),
      .flags = ServeFlags(*settings),
      .takes_config = true,
      .run =
          [settings, serve = std::move(serve)] {
            RETURN_IF_ERROR(FillInNvmeFolder(*settings));
            return serve(*settings);
          },
  };
}

}  // namespace

Command ServeCommand(ServeFunction serve) {
  const auto settings = std::make_shared<ServeSettings>();
  settings->model = EnvironmentVariable("REKINDLE_DEFAULT_MODEL").value_or("");
  return ServingCommand("serve", "Serve a model through the OpenAI API", settings,
                        std::move(serve));
}

Command AgentCommand(ServeFunction serve) {
  const auto settings = std::make_shared<ServeSettings>();
  settings->cluster_port = kDefaultClusterPort;
  settings->is_agent = true;
  Command command =
      ServingCommand("agent", "Serve a model as one node of a cluster", settings, std::move(serve));
  command.flags.emplace_back("cluster-port", *settings->cluster_port, PortValue(),
                             "The port for controllers and peers; 0 picks a free one");
  command.flags.push_back(ClusterTokenFlag(*settings));
  return command;
}

}  // namespace rekindle
