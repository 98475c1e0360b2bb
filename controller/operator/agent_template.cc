#include "controller/operator/agent_template.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "controller/operator/observe.h"
#include "controller/operator/template_merge.h"
#include "core/base/units.h"

namespace rekindle {
namespace {

using kube::At;
using kube::Has;
using kube::IntegerAt;
using kube::Json;
using kube::TextAt;

constexpr int kUser = 65532;  // The image's user and group.
constexpr int kApiPort = 8000;
constexpr int kMetricsPort = 9090;
constexpr char kCpuDeviceCache[] = "1Gi";
// The memory that an agent needs beside its caches: for the program and its tables, and for each
// GPU's CUDA context and staging buffers.
constexpr int64_t kBaseMemoryMiB = 1024;
constexpr int64_t kMemoryPerGpuMiB = 2048;
// These say how much of the node's disk an agent requests. kBaseDiskMiB is for the logs and /tmp.
// kDefaultNvmeMiB is for an NVMe cache of the default size. That size is a tenth of the disk, and
// the smallest common nodes have disks of 20 GiB.
constexpr int64_t kBaseDiskMiB = 512;
constexpr int64_t kDefaultNvmeMiB = 2048;
// The time that a stopping agent gets after drainTimeout, to write its cache to disk.
constexpr absl::Duration kExitTime = absl::Seconds(45);

int64_t WholeMebibytes(int64_t bytes) { return bytes / kMiB + (bytes % kMiB != 0); }

bool IsOnNodesDisk(const Json& volume) {
  return volume.contains("emptyDir") && TextAt(volume, {"emptyDir", "medium"}).empty();
}

Json Probe(const char* path, int period_s, int timeout_s, int failures) {
  return {{"httpGet", {{"path", path}, {"port", "metrics"}}},
          {"periodSeconds", period_s},
          {"timeoutSeconds", timeout_s},
          {"failureThreshold", failures}};
}

class TemplateBuilder {
 public:
  TemplateBuilder(const Release& release, const ModelPool& pool)
      : release_(release),
        pool_(pool),
        spec_(At(*pool.object, {"spec"})),
        gpus_(IntegerAt(spec_, {"gpusPerAgent"})),
        drain_(DurationAt(spec_, {"drainTimeout"}, absl::Minutes(5))),
        nvme_volume_(Has(spec_, {"cache", "nvme", "volume"})
                         ? At(spec_, {"cache", "nvme", "volume"})
                         : Scratch()),
        agent_(Container(kAgentContainer)) {}

  Status Build(const Json& labels, Json& pod) {
    AddBasics();
    AddStorage();
    AddPrices();
    AddEngineFlags();
    RETURN_IF_ERROR(AddResources());
    if (!host_mounts_.empty()) pod_["initContainers"].push_back(Preparation());
    pod_["containers"].push_back(agent_);
    const Json one_per_node = {{"topologyKey", "kubernetes.io/hostname"},
                               {"labelSelector", {{"matchLabels", labels}}}};
    pod_["affinity"]["podAntiAffinity"][kRequiredTerms].push_back(one_per_node);

    pod = {{"spec", pod_}};
    pod["metadata"]["labels"] = release_.labels;
    if (Has(spec_, {"podTemplate"})) MergeTemplate(At(spec_, {"podTemplate"}), pod);
    pod["metadata"]["labels"].merge_patch(labels);
    return OkStatus();
  }

 private:
  static Json Scratch() { return {{"emptyDir", Json::object()}}; }

  Json Container(const char* name) const {
    const std::string image = TextAt(spec_, {"image"});
    Json container = {{"name", name},
                      {"image", image.empty() ? release_.image : image},
                      {"terminationMessagePolicy", "FallbackToLogsOnError"},
                      {"securityContext",
                       {{"allowPrivilegeEscalation", false},
                        {"readOnlyRootFilesystem", true},
                        {"capabilities", {{"drop", Json::array({"ALL"})}}}}}};
    if (!release_.pull_policy.empty()) container["imagePullPolicy"] = release_.pull_policy;
    return container;
  }

  // Adds nothing if `value` is empty. With "=", a value that begins with a dash is not mistaken for
  // a flag.
  void Flag(const char* name, const std::string& value) {
    if (!value.empty())
      agent_["args"].push_back(EscapeVariableReferences(fmt::format("--{}={}", name, value)));
  }

  void Variable(const char* name, const std::string& value) {
    agent_["env"].push_back({{"name", name}, {"value", EscapeVariableReferences(value)}});
  }

  // Adds a volume and returns its name. A claim that is already listed keeps its first volume,
  // because a pod that lists one claim twice never starts.
  std::string AddVolume(const char* name, Json source) {
    const std::string claim = TextAt(source, {"persistentVolumeClaim", "claimName"});
    if (!claim.empty()) {
      const auto [known, added] = claims_.emplace(claim, name);
      if (!added) return known->second;
    }
    source["name"] = name;
    pod_["volumes"].push_back(source);
    return name;
  }

  void MountReadOnly(const std::string& volume, const std::string& path) {
    agent_["volumeMounts"].push_back({{"name", volume}, {"mountPath", path}, {"readOnly", true}});
  }

  // Gives the agent `entry` as a file, and returns its path.
  std::string AddSecretFile(const char* name, const SecretEntry& entry) {
    const Json item = {{"key", entry.key}, {"path", "token"}};
    AddVolume(name, {{"secret", {{"secretName", entry.secret}, {"items", Json::array({item})}}}});
    const std::string folder = fmt::format("/etc/rekindle/{}", name);
    MountReadOnly(name, folder);
    return folder + "/token";
  }

  // Gives the agent one of its pod's annotations as a file, and returns its path. The kubelet keeps
  // the file current, and leaves it empty while there is no such annotation.
  std::string AddAnnotationFile(const char* name, const char* annotation) {
    const Json item = {
        {"path", "value"},
        {"fieldRef", {{"fieldPath", fmt::format("metadata.annotations['{}']", annotation)}}}};
    AddVolume(name, {{"downwardAPI", {{"items", Json::array({item})}}}});
    const std::string folder = fmt::format("/etc/rekindle/{}", name);
    MountReadOnly(name, folder);
    return folder + "/value";
  }

  // Mounts a writable volume, and returns the pool's own folder on it, which ends in
  // NAMESPACE/POOL. fsGroup does not apply to a hostPath, so there the kubelet makes the folder,
  // and an init container gives it to the agent's user.
  std::string AddWritable(const char* name, const Json& source) {
    const std::string volume = AddVolume(name, source);
    const std::string own = pool_.ns + "/" + pool_.name;
    std::string folder = fmt::format("/mnt/{}/{}", name, own);
    Json mount = {{"name", volume}, {"mountPath", fmt::format("/mnt/{}", name)}};
    if (Has(source, {"hostPath"})) {
      mount["mountPath"] = folder;
      mount["subPath"] = own;
      host_mounts_.push_back(mount);
      Json& type = pod_["volumes"].back()["hostPath"]["type"];
      if (TextAt(type, {}).empty()) type = "DirectoryOrCreate";
    }
    agent_["volumeMounts"].push_back(mount);
    return folder;
  }

  Json Preparation() const {
    Json container = Container("own-folders");
    container["volumeMounts"] = host_mounts_;
    Json& command = container["command"] = Json::array({"chown", fmt::format("{0}:{0}", kUser)});
    kube::ForEach(host_mounts_, {},
                  [&](const Json& mount) { command.push_back(At(mount, {"mountPath"})); });
    Json& security = container["securityContext"];
    security["runAsNonRoot"] = false;
    security["runAsUser"] = 0;
    security["capabilities"]["add"] = Json::array({"CHOWN"});
    const Json little = {{"cpu", "100m"}, {"memory", "64Mi"}};
    container["resources"] = {{"requests", little}, {"limits", little}};
    return container;
  }

  void AddBasics() {
    pod_ = {{"automountServiceAccountToken", false},
            {"enableServiceLinks", false},
            {"terminationGracePeriodSeconds", absl::ToInt64Seconds(drain_ + kExitTime)},
            {"securityContext",
             {{"runAsNonRoot", true},
              // Without this, the kubelet would walk the whole cache at every start.
              {"fsGroupChangePolicy", "OnRootMismatch"},
              {"seccompProfile", {{"type", "RuntimeDefault"}}}}}};
    if (!release_.on_openshift) pod_["securityContext"]["fsGroup"] = kUser;
    if (pool_.nodes_stay_warm) pod_["schedulingGates"].push_back({{"name", kPlacementGate}});
    for (const std::string& secret : release_.pull_secrets) {
      pod_["imagePullSecrets"].push_back({{"name", secret}});
    }

    agent_["args"] = Json::array({"agent"});
    Flag("host", "0.0.0.0");
    for (const auto& [flag, name, port] :
         {std::tuple("port", "api", kApiPort), std::tuple("cluster-port", "cluster", kClusterPort),
          std::tuple("metrics-port", "metrics", kMetricsPort)}) {
      Flag(flag, std::to_string(port));
      agent_["ports"].push_back({{"name", name}, {"containerPort", port}});
    }
    Flag("pool", pool_.key);
    for (const std::string& name : pool_.model_names) Flag("served-model-name", name);
    Flag("drain-timeout", absl::FormatDuration(drain_));
    // If the agent is frozen, each probe lasts until its timeout, so the startup probe's timeout
    // must not exceed its period.
    agent_["startupProbe"] = Probe("/healthz", 1, 1, kStartSeconds);
    agent_["readinessProbe"] = Probe("/readyz", 2, 5, 3);
    agent_["livenessProbe"] = Probe("/healthz", 10, 5, 6);

    Flag("cluster-token-file", AddSecretFile("cluster-token", release_.ClusterTokenIn(pool_.ns)));
    Flag("metrics-token-file", AddSecretFile("metrics-token", release_.MetricsTokenIn(pool_.ns)));
  }

  void AddStorage() {
    const Json& cache = At(spec_, {"cache"});
    AddVolume("tmp", Scratch());
    agent_["volumeMounts"].push_back({{"name", "tmp"}, {"mountPath", "/tmp"}});

    const std::string nvme = AddWritable("nvme", nvme_volume_);
    Variable("XDG_CACHE_HOME", nvme);
    Flag("host-cache", TextAt(cache, {"host", "size"}));
    Flag("nvme-dir", nvme + "/kv");
    Flag("nvme-cache", TextAt(cache, {"nvme", "size"}));
    Flag("cache-max-age", TextAt(cache, {"maxAge"}));
    if (Has(cache, {"shared", "volume"})) {
      Flag("shared-dir", AddWritable("shared", At(cache, {"shared", "volume"})) + "/shared");
      Flag("shared-cache", TextAt(cache, {"shared", "size"}));
    }
    AddModel(At(spec_, {"model"}), nvme);
  }

  void AddModel(const Json& model, const std::string& nvme) {
    const bool own_volume = Has(model, {"volume"});
    if (Has(model, {"path"})) {
      Json source = At(model, {"volume"});
      // The claim is read-only. Otherwise a ReadOnlyMany disk would be attached for writing, and
      // fsGroup would modify the weights' files.
      if (Has(source, {"persistentVolumeClaim"}))
        source["persistentVolumeClaim"]["readOnly"] = true;
      MountReadOnly(own_volume ? AddVolume("model", source) : "nvme", "/mnt/model");
      Flag("model", "/mnt/model/" + pool_.model);
      return;
    }
    Flag("model", pool_.model);
    Flag("revision", pool_.resolution ? pool_.resolution->commit : TextAt(model, {"revision"}));
    Variable("HF_HOME",
             (own_volume ? AddWritable("model", At(model, {"volume"})) : nvme) + "/huggingface");
    if (Has(model, {"tokenSecret"})) {
      agent_["env"].push_back(
          {{"name", "HF_TOKEN"}, {"valueFrom", {{"secretKeyRef", At(model, {"tokenSecret"})}}}});
    }
  }

  // Passes the prices to the agent, except for the shared volume's. The leading controller counts
  // that volume's cost, since it costs money even while the pool has no agent.
  void AddPrices() {
    for (const auto& [flag, field] :
         {std::pair("price-gpu-hour", "gpuHour"), std::pair("price-node-hour", "nodeHour"),
          std::pair("price-host-tib-month", "hostTiBMonth"),
          std::pair("price-nvme-tib-month", "nvmeTiBMonth"), std::pair("price-kwh", "kWh")}) {
      Flag(flag, TextAt(spec_, {"prices", field}));
    }
    for (const auto& [flag, field] :
         {std::pair("buy-gpu", "gpu"), std::pair("buy-node", "node"),
          std::pair("buy-host-tib", "hostTiB"), std::pair("buy-nvme-tib", "nvmeTiB"),
          std::pair("lifetime-years", "lifetimeYears")}) {
      Flag(flag, TextAt(spec_, {"prices", "purchase", field}));
    }
    if (Has(spec_, {"prices", "nodeHour"}) || Has(spec_, {"prices", "purchase", "node"})) {
      Flag("node-share-file", AddAnnotationFile(kNodeShareVolume, kNodeShareAnnotation));
    }
  }

  std::string DeviceCache() const {
    const std::string size = TextAt(spec_, {"engine", "deviceCache"});
    return size.empty() && gpus_ == 0 ? kCpuDeviceCache : size;
  }

  // Returns the agent's container as spec.podTemplate gives it.
  const Json& GivenAgent() const {
    return kube::FindBy(At(spec_, {"podTemplate", "spec", "containers"}), "name", kAgentContainer);
  }

  // Tells the agent its CPU limit, or else its request. It cannot see the request itself, and would
  // start a thread for each of the node's cores. The kubelet rounds the figure up to whole cores.
  void AddThreadsOfOwnCores() {
    const char* cores =
        Has(GivenAgent(), {"resources", "limits", "cpu"}) ? "limits.cpu" : "requests.cpu";
    agent_["env"].push_back(
        {{"name", "CPU_CORES"}, {"valueFrom", {{"resourceFieldRef", {{"resource", cores}}}}}});
    agent_["args"].push_back("--threads=$(CPU_CORES)");
  }

  void AddEngineFlags() {
    Flag("device", gpus_ > 0 ? "cuda" : "cpu");
    Flag("device-cache", DeviceCache());
    for (const auto& [flag, field] :
         {std::pair("max-model-len", "maxModelLen"), std::pair("max-num-seqs", "maxNumSeqs"),
          std::pair("max-queue", "maxQueue"), std::pair("max-batch-tokens", "maxBatchTokens"),
          std::pair("engines", "engines"), std::pair("threads", "threads"),
          std::pair("quantization", "quantization"), std::pair("kv-type", "kvType"),
          std::pair("chat-template", "chatTemplate")}) {
      Flag(flag, TextAt(spec_, {"engine", field}));
    }
    if (const Json& kwargs = At(spec_, {"engine", "defaultChatTemplateKwargs"}); !kwargs.empty()) {
      Flag("default-chat-template-kwargs", kube::Serialize(kwargs));
    }
    if (gpus_ == 0 && !Has(spec_, {"engine", "threads"})) AddThreadsOfOwnCores();
    Flag("slo-ttft", TextAt(spec_, {"slo", "ttft"}));
    Flag("slo-itl", absl::FormatDuration(pool_.target_itl));
    for (const std::string& argument : kube::TextsAt(spec_, {"engine", "extraArgs"})) {
      agent_["args"].push_back(EscapeVariableReferences(argument));
    }
  }

  static StatusOr<int64_t> Mebibytes(const std::string& size, const char* field) {
    const StatusOr<int64_t> bytes = ParseSize(size.empty() ? "0" : size);
    RETURN_IF_ERROR(WithContext(bytes.status(), field));
    return WholeMebibytes(*bytes);
  }

  // Returns how much the agent writes to emptyDirs, which becomes its ephemeral-storage request.
  // The kubelet first evicts the pods that exceed that request.
  StatusOr<int64_t> DiskMebibytes() const {
    int64_t total_mib = kBaseDiskMiB;
    if (IsOnNodesDisk(nvme_volume_)) {
      const std::string size = TextAt(spec_, {"cache", "nvme", "size"});
      ASSIGN_OR_RETURN(const int64_t nvme_mib, Mebibytes(size, "cache.nvme.size"));
      total_mib += size.empty() ? kDefaultNvmeMiB : nvme_mib;
    }
    const Json& own_volume = At(spec_, {"model", "volume"});
    if (pool_.resolution && IsOnNodesDisk(own_volume.empty() ? nvme_volume_ : own_volume)) {
      total_mib += WholeMebibytes(pool_.resolution->size_bytes);
    }
    return total_mib;
  }

  // Returns the memory to request for weights on the CPU, beside `others_mib` for everything else.
  // Kubernetes refuses a request above the limit, so a limit in podTemplate cuts it short.
  int64_t WeightsMebibytes(int64_t others_mib) const {
    if (!pool_.inspection) return 0;
    const int64_t weights_mib = WholeMebibytes(pool_.inspection->sizes.weight_bytes);
    const double limit_mib =
        kube::QuantityAt(GivenAgent(), {"resources", "limits", "memory"}) / kMiB;
    if (limit_mib <= 0 || limit_mib >= static_cast<double>(others_mib + weights_mib)) {
      return weights_mib;
    }
    return std::max<int64_t>(0, static_cast<int64_t>(limit_mib) - others_mib);
  }

  Status AddResources() {
    ASSIGN_OR_RETURN(int64_t memory_mib,
                     Mebibytes(TextAt(spec_, {"cache", "host", "size"}), "cache.host.size"));
    memory_mib += kBaseMemoryMiB + gpus_ * kMemoryPerGpuMiB;
    const int64_t engines = IntegerAt(spec_, {"engine", "engines"}, 1);
    Json& resources = agent_["resources"];
    if (gpus_ > 0) {
      resources["requests"][kGpuResource] = std::to_string(gpus_);
      resources["limits"][kGpuResource] = std::to_string(gpus_);
      pod_["tolerations"].push_back(
          {{"key", kGpuResource}, {"operator", "Exists"}, {"effect", "NoSchedule"}});
    } else {
      ASSIGN_OR_RETURN(const int64_t device_mib, Mebibytes(DeviceCache(), "engine.deviceCache"));
      memory_mib += device_mib * engines;
      memory_mib += WeightsMebibytes(memory_mib);
    }
    resources["requests"]["cpu"] =
        std::to_string(gpus_ > 0 ? gpus_ : IntegerAt(spec_, {"engine", "threads"}, engines));
    resources["requests"]["memory"] = fmt::format("{}Mi", memory_mib);
    ASSIGN_OR_RETURN(const int64_t disk_mib, DiskMebibytes());
    resources["requests"]["ephemeral-storage"] = fmt::format("{}Mi", disk_mib);
    return OkStatus();
  }

  const Release& release_;
  const ModelPool& pool_;
  const Json& spec_;
  const int64_t gpus_;
  const absl::Duration drain_;
  const Json nvme_volume_;
  Json agent_;
  Json pod_;
  std::map<std::string, std::string> claims_;  // Maps each claim to its volume's name.
  Json host_mounts_;  // The writable hostPath mounts, which belong to root at first.
};

}  // namespace

std::string EscapeVariableReferences(const std::string& text) {
  return absl::StrReplaceAll(text, {{"$", "$$"}});
}

Status AgentTemplate(const Release& release, const ModelPool& pool,
                     const std::map<std::string, std::string>& labels, Json& pod) {
  return TemplateBuilder(release, pool).Build(labels, pod);
}

}  // namespace rekindle
