// Plain structs for a ModelPool and the objects that run it. The operator decides from these, and
// observe.h reads them from Kubernetes objects.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "controller/kube/client.h"
#include "controller/kube/json.h"

namespace rekindle {

inline constexpr kube::Resource kModelPools = {"rekindle.dev/v1alpha1", "modelpools"};
inline constexpr char kCrdName[] = "modelpools.rekindle.dev";
// This program needs the CRD's annotation rekindle.dev/schema-revision to be at least this.
inline constexpr int kSchemaRevision = 3;

inline constexpr char kPoolLabel[] = "rekindle.dev/pool";
// A resolver pod (see resolved_revision.h) or an inspector pod (see inspection.h) names its pool in
// this label instead, so that selectors do not take it for an agent.
inline constexpr char kResolverLabel[] = "rekindle.dev/resolver";
// The termination message of either pod begins with this if the model cannot be served. The rest is
// the reason.
inline constexpr std::string_view kRefusalPrefix = "refused: ";
inline constexpr char kModelRefused[] = "ModelRefused";  // The condition's reason in that case.
inline constexpr char kAgentContainer[] = "agent";
inline constexpr int kClusterPort = 8001;
// This scheduling gate holds a new agent back until the operator has told it which nodes have its
// pool's NVMe cache.
inline constexpr char kPlacementGate[] = "rekindle.dev/placement";
inline constexpr char kDeletionCost[] = "controller.kubernetes.io/pod-deletion-cost";
// The annotation, and the volume, by which an agent learns its share of the node's price.
inline constexpr char kNodeShareAnnotation[] = "rekindle.dev/node-share";
inline constexpr char kNodeShareVolume[] = "node-share";
inline constexpr char kRequiredTerms[] = "requiredDuringSchedulingIgnoredDuringExecution";
inline constexpr char kGpuResource[] = "nvidia.com/gpu";

// An entry of a Secret.
struct SecretEntry {
  std::string secret;
  std::string key = "token";
  bool generated = false;  // A controller makes the Secret if it is missing.
};

// The contents of the Secrets that agents need.
struct AgentTokens {
  std::string cluster;
  std::string metrics;
};

// The settings of one Helm release, which apply to all of its pools.
struct Release {
  std::string name = "rekindle";
  std::string prefix = "rekindle";      // The names of the release's objects begin with this.
  std::string ns;                       // The release's own namespace.
  std::vector<std::string> namespaces;  // The namespaces that it watches, including its own.
  // These Secrets are in the release's own namespace.
  SecretEntry cluster_token;
  SecretEntry metrics_token;
  // It is empty if the API needs no key, or takes its keys from a file.
  std::optional<SecretEntry> api_key;
  bool checks_crd = false;
  std::string image;
  std::string pull_policy;  // If this is empty, Kubernetes's default applies.
  std::vector<std::string> pull_secrets;
  // These labels go on the pools' objects and the generated Secrets.
  std::map<std::string, std::string> labels;
  // OpenShift gives each namespace its own user and group ids, and refuses pods that name others.
  bool on_openshift = false;

  // The name of the controllers' Deployment, and of their Lease.
  std::string controller_name() const { return prefix + "-controller"; }
  // These say where pods in the namespace `pool_ns` find each token. Outside the release's
  // namespace, one Secret holds copies of both.
  SecretEntry ClusterTokenIn(const std::string& pool_ns) const {
    return pool_ns == ns ? cluster_token : SecretEntry{prefix + "-cluster-token-copy"};
  }
  SecretEntry MetricsTokenIn(const std::string& pool_ns) const {
    return pool_ns == ns ? metrics_token
                         : SecretEntry{ClusterTokenIn(pool_ns).secret, "metrics-token"};
  }
  // Returns the name by which the fleet and the metrics know a pool.
  std::string PoolKey(const std::string& pool_ns, const std::string& pool) const {
    return pool_ns == ns ? pool : pool_ns + "/" + pool;
  }
};

struct Condition {
  std::string type;
  bool holds = false;
  std::string reason;
  std::string message;
  absl::Time since = absl::UnixEpoch();

  friend bool operator==(const Condition&, const Condition&) = default;
};

// The commit that a hub model's revision named when it was looked up.
struct ResolvedRevision {
  std::string source;  // What was looked up; see ModelPool::hub_source.
  std::string commit;
  int64_t size_bytes = 0;  // The total size of the files to download.

  friend bool operator==(const ResolvedRevision&, const ResolvedRevision&) = default;
};

// A model's figures as `rekindle inspect` gives them. Both are 0 if they are not known.
struct InspectedSizes {
  int64_t weight_bytes = 0;  // The memory that the weights take once they are loaded.
  int64_t kv_bytes_per_token = 0;

  friend bool operator==(const InspectedSizes&, const InspectedSizes&) = default;
};

// Says that agents may start. It has no sizes if the model could not be inspected.
struct Inspection {
  std::string subject;  // See ModelPool::inspection_subject.
  InspectedSizes sizes{};

  friend bool operator==(const Inspection&, const Inspection&) = default;
};

struct PoolStatus {
  int64_t observed_generation = 0;
  int replicas = 0;
  int ready_replicas = 0;
  int updated_replicas = 0;
  std::vector<std::string> warm_nodes;         // The nodes that hold the pool's NVMe cache.
  std::optional<ResolvedRevision> resolution;  // It may belong to an earlier spec.
  InspectedSizes sizes;                        // So may these.
  std::vector<Condition> conditions;

  friend bool operator==(const PoolStatus&, const PoolStatus&) = default;
};

struct ReplicaBounds {
  int min = 1;
  int max = 1;
};

// Says why a pod or a Deployment cannot start.
struct StartProblem {
  std::string reason;  // One word in CamelCase, as in a Kubernetes condition.
  std::string message;
};

struct AgentPod {
  std::string name;
  std::string pool_key;
  std::string revision;  // The revision of the pod template.
  absl::Time created;
  std::string node;  // It is empty until the pod is scheduled.
  std::string address;
  bool gated = false;  // The pod still has the scheduling gate kPlacementGate.
  bool should_connect =
      false;  // Controllers should connect to the agent, whether or not it is ready.
  bool ready = false;
  bool ended = false;  // The pod has ended for good, as after an eviction by the kubelet.
  std::optional<absl::Time> stops_by;  // It is set while the pod is terminating.
  bool marked_for_scale_down = false;  // The pod is marked as the first to go in a scale-down.
  // This is set while no node fits the pod, or its volume is attached to another node.
  std::optional<absl::Time> no_room_since;
  // This is true if a node autoscaler has announced a new node for the pod, or if the scheduler is
  // emptying a node for it.
  bool node_announced = false;
  std::string node_constraints;  // Its node selector, required node affinity and tolerations.
  std::map<std::string, double> requests;  // The sum of its containers' requests for each resource.
  bool running = false;                    // The agent's container is running.
  // The pod's weight when its node's price is divided among the agents there. It is the pod's
  // number of GPUs and at least 1, or 0 if the pool sets no node price.
  double node_weight = 0;
  std::string node_share = "1";  // The share in the pod's annotation now.
  bool is_resolver = false;      // An inspector counts as a resolver too.
  // What a resolver was asked: a ModelPool's `hub_source` or its `inspection_subject`.
  std::string subject;
  std::optional<Inspection> inspection;        // What it has found, if it is an inspector.
  std::optional<ResolvedRevision> resolution;  // What it has found, if it is a resolver.
  absl::Time changed;                          // When it last became ready or unready.
  std::optional<StartProblem> problem;
  kube::Object object;

  bool active() const { return !stops_by && !ended; }
  bool holds_a_node() const { return active() && !node.empty(); }
  bool refuses_model() const { return problem && problem->reason == kModelRefused; }
};

// The state of the agents' Deployment.
struct Rollout {
  int wanted = 0;         // The value of `replicas` in the Deployment's spec.
  bool observed = false;  // This is true if the figures below describe the present spec.
  int updated = 0;
  int total = 0;
  std::optional<StartProblem> problem;
  std::optional<absl::Time> over_quota_since = std::nullopt;
};

struct ModelPool {
  std::string ns;
  std::string name;
  std::string key;  // See Release::PoolKey().
  std::string uid;
  int64_t generation = 0;
  bool deleting = false;

  std::string model;  // The model's id or path.
  // For a model on the hub, this is ID@REVISION, followed by #REFRESH if model.refresh is set.
  std::string hub_source;
  // The commit that `hub_source` names, once that is known.
  std::optional<ResolvedRevision> resolution;
  // A hash of the image, the model and the flags on which an inspection depends. It is empty until
  // the commit is known, and for a pool that cannot be inspected.
  std::string inspection_subject;
  std::optional<Inspection> inspection;  // The inspection of that subject, once there is one.
  // The sizes to go by if the inspector cannot run. They are the Deployment's if only the image has
  // changed, and are otherwise unknown.
  InspectedSizes assumed_sizes{};
  std::vector<std::string> model_names;
  int replicas = 1;
  std::optional<ReplicaBounds> autoscaling;
  absl::Duration target_itl = absl::Milliseconds(50);
  absl::Duration scale_down_delay = absl::Minutes(5);
  absl::Duration max_wait = absl::Minutes(5);
  // This is true if the NVMe volume stays on its node when a pod ends.
  bool nodes_stay_warm = false;
  double shared_dollars_per_s = 0;
  PoolStatus status;

  std::vector<AgentPod> pods;
  std::vector<AgentPod> resolvers;
  std::string hpa_name;  // The name of an HPA that targets the pool, if there is one.
  kube::Object object;
  kube::Object deployment;  // It is null if the pool has no Deployment yet.

  bool awaits_resolution() const { return !hub_source.empty() && !resolution; }
  // A pool without agents is not inspected, since a node might have to be started for that.
  bool awaits_inspection() const {
    return !inspection_subject.empty() && !inspection && replicas > 0;
  }
  // While this is true, the Deployment keeps the previous spec.
  bool awaits_lookup() const { return awaits_resolution() || awaits_inspection(); }
  bool scales_itself() const { return autoscaling && hpa_name.empty(); }
  // Returns the `model` label that the agents' metrics have.
  const std::string& model_label() const { return model_names[0]; }
  std::string deployment_name() const { return name + "-agent"; }
};

}  // namespace rekindle
