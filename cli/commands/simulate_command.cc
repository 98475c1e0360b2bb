#include <cmath>
#include <memory>

#include "absl/strings/numbers.h"
#include "cli/commands/commands.h"
#include "cli/commands/find_config.h"
#include "cli/commands/simulate_pricing.h"
#include "cli/flags/reuse_flags.h"
#include "cli/flags/workload_flags.h"
#include "tools/simulate/capacity.h"
#include "tools/simulate/kv_type_estimate.h"
#include "tools/simulate/routing_policies.h"
#include "tools/simulate/simulation.h"

namespace rekindle {
namespace {

using PolicySetting = std::pair<std::string, double>;

struct SimulateSettings {
  WorkloadSettings workload;
  ReportSettings report;
  SimulatedDeployment deployment;
  std::string hardware = "h100";
  std::optional<std::string> model;
  std::optional<int> gpus_per_node;
  std::optional<KvType> kv_type;
  int block_tokens = kBlockTokens;
  std::optional<int64_t> device_cache, host_cache, nvme_cache, shared_cache, storage_rate;
  std::vector<std::string> policies;
  std::vector<PolicySetting> policy_settings;
  std::vector<Mechanism> without;
  std::vector<Disturbance> disturbances;
  bool faults = false;
  bool find_capacity = false;
  CapacitySearch search;
  PricingSettings pricing;
  ReuseSettings reuse;
};

FlagType<std::string> PolicyValue() {
  std::vector<std::pair<std::string, std::string>> choices;
  for (const std::string& name : PolicyNames()) choices.emplace_back(name, name);
  return ChoiceValue(std::move(choices));
}

FlagType<PolicySetting> PolicySettingValue() {
  const auto parse = [](const std::string& text) -> StatusOr<PolicySetting> {
    const size_t equals = text.find('=');
    double value = 0;
    if (equals == std::string::npos || !absl::SimpleAtod(text.substr(equals + 1), &value) ||
        !std::isfinite(value)) {
      return InvalidArgument("\"{}\" is not NAME=NUMBER", text);
    }
    return PolicySetting(text.substr(0, equals), value);
  };
  return {"NAME=NUMBER", parse, nullptr};
}

FlagType<Mechanism> MechanismValue() {
  return ChoiceValue<Mechanism>({{"cost-order", Mechanism::kCostOrder},
                                 {"write-once", Mechanism::kWriteOnce},
                                 {"overlap", Mechanism::kOverlap},
                                 {"early-loads", Mechanism::kEarlyLoads},
                                 {"partial-admission", Mechanism::kPartialAdmission},
                                 {"restore-choice", Mechanism::kRestoreChoice},
                                 {"prefix-sharing", Mechanism::kPrefixSharing},
                                 {"step-budget", Mechanism::kStepBudget},
                                 {"resume-routing", Mechanism::kResumeRouting}});
}

FlagType<Disturbance> DisturbanceValue() {
  return ChoiceValue<Disturbance>({{"slow-storage", Disturbance::kSlowStorage},
                                   {"slow-gpus", Disturbance::kSlowGpus},
                                   {"hot-prompt", Disturbance::kHotPrompt},
                                   {"replace-node", Disturbance::kReplaceNode}});
}

std::vector<Flag> SimulateFlags(SimulateSettings& to) {
  SimulatedDeployment& deployment = to.deployment;
  const FlagType<int> count = IntegerValue(1);
  std::vector<Flag> flags = {
      {"hardware", to.hardware, TextValue("NAME|FILE"),
       "h100, samsung, h100-host, mi100, mi100-pim or your own; the next flags override it"},
      {"model", to.model, TextValue("MODEL"),
       "A folder, config file or hub id whose cache sizes and context replace the profile's"},
      {"nodes", deployment.nodes, IntegerValue(1, 10000), "Nodes"},
      {"controllers", deployment.controllers, IntegerValue(1, 64),
       "Routers that take requests in turn"},
      {"gpus-per-node", to.gpus_per_node, IntegerValue(1, 1024), "GPUs in each"},
      {"kv-type", to.kv_type, KvTypeValue(), "How KV is stored [the profile's]"},
      {"block-tokens", to.block_tokens, IntegerValue(16, 4096),
       "Tokens in a block of KV, a power of two; more than a server's 64 simulates faster"},
      {"device-cache", to.device_cache, SizeValue(1), "KV memory per GPU"},
      {"host-cache", to.host_cache, SizeValue(), "Host cache per node; 0 turns it off"},
      {"nvme-cache", to.nvme_cache, SizeValue(), "NVMe cache per node; 0 turns it off"},
      {"shared-cache", to.shared_cache, SizeValue(), "The shared volume; 0 turns it off"},
      {"storage-rate", to.storage_rate, SizeValue(1),
       "Caps NVMe and the shared volume, per second"},
      {"max-num-seqs", deployment.max_num_seqs, count, "Requests that an engine runs at once"},
      {"max-queue", deployment.max_queue, count, "Requests that may wait for an engine"},
      {"max-batch-tokens", deployment.max_batch_tokens, count, "The most tokens in one step"},
      {"policy", to.policies, PolicyValue(), "The router; repeat to compare [rekindle]"},
      {"policy-setting", to.policy_settings, PolicySettingValue(), "Tunes a baseline; repeatable"},
      {"without", to.without, MechanismValue(), "Turns a mechanism off; repeatable"},
      {"blocking-load-rate", deployment.blocking_load_rate, SizeValue(1),
       "Loads stop their GPU, and move this much a second"},
      {"disturb", to.disturbances, DisturbanceValue(), "Upsets the cluster; repeatable"},
      SwitchFlag("faults", to.faults,
                 "Cancels requests, stalls and fails transfers, and audits blocks"),
      SwitchFlag("find-capacity", to.find_capacity,
                 "Searches from the given load for the highest that meets the targets"),
      {"seeds", to.search.seeds, IntegerValue(1, 16), "Runs at each step of a search"},
      SwitchFlag("only-upward", to.search.only_upward,
                 "Gives up the search for capacity if the given load misses the targets"),
  };
  // The flags cannot give a target of zero, so zero means that the profile's target applies.
  to.report.options.slo_ttft = to.report.options.slo_itl = absl::ZeroDuration();
  AppendFlags(flags, ReuseFlags(to.reuse));
  AppendFlags(flags, WorkloadFlags(to.workload));
  AppendFlags(flags, ReportFlags(to.report));
  AppendFlags(flags, PricingFlags(to.pricing));
  for (Flag& flag : flags) {
    if (flag.name.starts_with("slo-")) flag.default_text = "the profile's";
  }
  return flags;
}

// The step times stay the profile's, because a config says nothing of them.
Status UseSizesOf(const std::string& model, HardwareProfile& hardware) {
  const KvType kv_type = hardware.kv_bits == 8 ? KvType::k8Bit : KvType::k16Bit;
  ASSIGN_OR_RETURN(const ModelConfig config, FindModelConfig(model, "main", {.kv_type = kv_type}));
  SetCacheSizes(config.program.kv, hardware);
  hardware.context_tokens = config.max_context_tokens;
  return OkStatus();
}

StatusOr<SimulatedDeployment> DeploymentOf(const SimulateSettings& settings) {
  SimulatedDeployment deployment = settings.deployment;
  ASSIGN_OR_RETURN(deployment.hardware, LoadHardware(settings.hardware));
  HardwareProfile& hardware = deployment.hardware;
  if (settings.kv_type) RETURN_IF_ERROR(UseKvType(*settings.kv_type, hardware));
  if (settings.model) RETURN_IF_ERROR(UseSizesOf(*settings.model, hardware));
  const auto replace = [](auto& value, const auto& flag) { value = flag.value_or(value); };
  hardware.block_tokens = settings.block_tokens;
  replace(hardware.gpus_per_node, settings.gpus_per_node);
  replace(hardware.device_cache, settings.device_cache);
  replace(hardware.host_cache, settings.host_cache);
  replace(hardware.nvme_cache, settings.nvme_cache);
  if (settings.pricing.find_cheapest) hardware.shared_cache = 0;
  replace(hardware.shared_cache, settings.shared_cache);
  const ReportOptions& targets = settings.report.options;
  if (targets.slo_ttft > absl::ZeroDuration()) hardware.slo_ttft = targets.slo_ttft;
  if (targets.slo_itl > absl::ZeroDuration()) hardware.slo_itl = targets.slo_itl;
  for (int64_t* rate :
       {&hardware.nvme_read_rate, &hardware.nvme_write_rate, &hardware.shared_rate}) {
    *rate = std::min(*rate, settings.storage_rate.value_or(*rate));
  }
  for (const auto& [name, value] : settings.policy_settings)
    deployment.policy_settings[name] = value;
  deployment.eviction = settings.reuse.eviction;
  deployment.predictions = settings.reuse.predictions();
  deployment.without = {settings.without.begin(), settings.without.end()};
  deployment.disturbances = {settings.disturbances.begin(), settings.disturbances.end()};
  if (deployment.blocking_load_rate) deployment.without.insert(Mechanism::kOverlap);
  if (settings.faults)
    deployment.faults = {.cancel = 0.1, .slow_transfer = 1e-4, .failed_transfer = 1e-3};
  return deployment;
}

// Gives a search its default warm-up and duration. A capacity means little until caches have
// filled.
void FillInCapacityRun(WorkloadSettings& workload) {
  const bool documents = workload.scenario == Scenario::kDocuments;
  if (!workload.warmup)
    workload.warmup = absl::Seconds(workload.trace ? 900 : documents ? 300 : 60);
  if (!workload.trace && !workload.duration && !workload.requests)
    workload.duration = absl::Seconds(200);
  if (!workload.cooldown) workload.cooldown = absl::Seconds(15);
}

Status RunSimulations(SimulateSettings settings) {
  const PricingSettings& pricing = settings.pricing;
  const bool searches = settings.find_capacity || pricing.find_cheapest;
  if (!searches && settings.search.seeds != CapacitySearch().seeds) {
    return InvalidArgument("--seeds needs --find-capacity or --find-cheapest");
  }
  if (!settings.find_capacity && settings.search.only_upward) {
    return InvalidArgument("--only-upward needs --find-capacity");
  }
  if (pricing.find_cheapest && (settings.find_capacity || settings.policies.size() > 1)) {
    return InvalidArgument("--find-cheapest takes one --policy, and no --find-capacity");
  }
  ASSIGN_OR_RETURN(SimulatedDeployment deployment, DeploymentOf(settings));
  RETURN_IF_ERROR(CheckPricing(pricing, deployment));
  ReportOptions& options = settings.report.options;
  options.slo_ttft = deployment.hardware.slo_ttft;
  options.slo_itl = deployment.hardware.slo_itl;
  if (searches) FillInCapacityRun(settings.workload);
  if (settings.policies.empty()) settings.policies = {deployment.policy};
  RETURN_IF_ERROR(CheckPolicySettings(deployment, settings.policies));
  ASSIGN_OR_RETURN(const std::vector<WorkloadSpec> specs, PlanRuns(settings.workload));
  RETURN_IF_ERROR(CheckReportFiles(settings.report));

  std::vector<RunReport> runs;
  for (const std::string& policy : settings.policies) {
    deployment.policy = policy;
    if (pricing.find_cheapest) {
      return PublishCheapest(pricing, deployment, specs, settings.report, settings.search.seeds);
    }
    for (const SimulatedDeployment& variant : Variants(pricing, deployment)) {
      for (const WorkloadSpec& spec : specs) {
        ASSIGN_OR_RETURN(runs.emplace_back(),
                         settings.find_capacity
                             ? FindCapacity(variant, spec, options, settings.search)
                             : Simulate(variant, spec, options));
        AddCostAndVariant(pricing, variant, runs.back());
      }
    }
  }
  return PublishReport(settings.report, runs);
}

}  // namespace

Command SimulateCommand() {
  const auto settings = std::make_shared<SimulateSettings>();
  return {
      .name = "simulate",
      .summary = "Run the real schedulers against modelled hardware",
      .argument = std::nullopt,
      .flags = SimulateFlags(*settings),
      .takes_config = true,
      .run = [settings] { return RunSimulations(*settings); },
  };
}

}  // namespace rekindle
