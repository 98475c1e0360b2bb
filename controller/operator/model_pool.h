// A ModelPool and what runs it, as the operator's decisions see them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "controller/kube/client.h"
#include "controller/kube/json.h"

namespace rekindle {

inline constexpr kube::Resource kModelPools = {"rekindle.dev/v1alpha1", "modelpools"};
inline constexpr char kCrdName[] = "modelpools.rekindle.dev";
// The least value of the CRD's annotation rekindle.dev/schema-revision that this program works
// with.
inline constexpr int kSchemaRevision = 2;

inline constexpr char kPoolLabel[] = "rekindle.dev/pool";
// A resolver (see resolution.h) names its pool in this label instead, so that it is no agent.
inline constexpr char kResolverLabel[] = "rekindle.dev/resolver";
inline constexpr char kAgentContainer[] = "agent";
inline constexpr int kClusterPort = 8001;
// Keeps a new agent from being scheduled until the operator has said which nodes are warm.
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

// The texts of the Secrets that agents need.
struct AgentTokens {
  std::string cluster;
  std::string metrics;
};

// What the whole installation gives its pools.
struct Release {
  std::string name = "rekindle";
  std::string prefix = "rekindle";      // Begins the names of its objects.
  std::string ns;                       // Its own namespace.
  std::vector<std::string> namespaces;  // Those that it watches, its own included.
  // These Secrets are in its own namespace.
  SecretEntry cluster_token;
  SecretEntry metrics_token;
  std::optional<SecretEntry> api_key;  // Empty if the API is open, or has keys from a file.
  bool checks_crd = false;
  std::string image;
  std::string pull_policy;  // Empty: Kubernetes's default.
  std::vector<std::string> pull_secrets;
  std::map<std::string, std::string> labels;  // For the pools' objects and the generated Secrets.
  // OpenShift gives each namespace its own user and group ids, and refuses pods that name others.
  bool on_openshift = false;

  // The name of the controllers' Deployment, and of their Lease.
  std::string controller_name() const { return prefix + "-controller"; }
  // Where pods in `pool_ns` find each token. Other namespaces have one Secret with both.
  SecretEntry ClusterTokenIn(const std::string& pool_ns) const {
    return pool_ns == ns ? cluster_token : SecretEntry{prefix + "-cluster-token-copy"};
  }
  SecretEntry MetricsTokenIn(const std::string& pool_ns) const {
    return pool_ns == ns ? metrics_token
                         : SecretEntry{ClusterTokenIn(pool_ns).secret, "metrics-token"};
  }
  // What the fleet and the metrics call a pool.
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
  std::string source;  // What was looked up; see Pool::hub_source.
  std::string commit;
  int64_t size_bytes = 0;  // Of the files to download.

  friend bool operator==(const ResolvedRevision&, const ResolvedRevision&) = default;
};

struct PoolStatus {
  int64_t observed_generation = 0;
  int replicas = 0;
  int ready_replicas = 0;
  int updated_replicas = 0;
  std::vector<std::string> warm_nodes;
  std::optional<ResolvedRevision> resolution;  // It may be of an earlier spec.
  std::vector<Condition> conditions;

  friend bool operator==(const PoolStatus&, const PoolStatus&) = default;
};

struct ReplicaBounds {
  int min = 1;
  int max = 1;
};

// Why something cannot start.
struct StartProblem {
  std::string reason;  // One word.
  std::string message;
};

struct AgentPod {
  std::string name;
  std::string pool_key;
  std::string revision;  // Of the pod template.
  absl::Time created;
  std::string node;  // Empty until it is scheduled.
  std::string address;
  bool gated = false;
  bool listening = false;
  bool ready = false;
  bool ended = false;                  // For good, as after an eviction by the kubelet.
  std::optional<absl::Time> stops_by;  // Set while it is terminating.
  bool marked = false;                 // As the first to go in a scale-down.
  // No node fits it, or its volume is attached to another node.
  std::optional<absl::Time> no_room_since;
  // A node autoscaler has announced a node for it, or the scheduler is emptying one.
  bool node_announced = false;
  std::string node_constraints;  // Its node selector, required node affinity and tolerations.
  std::map<std::string, double> requests;  // By resource, over all its containers.
  bool running = false;                    // Its agent's container is.
  // Its weight in the division of its node's price. 0 if its pool gives the node no price.
  double node_weight = 0;
  std::string node_share = "1";  // As it has been told.
  bool is_resolver = false;
  std::optional<ResolvedRevision> resolution;  // What it has found, if it is a resolver.
  absl::Time changed;                          // When it last became ready or unready.
  std::optional<StartProblem> problem;
  kube::Object object;

  bool active() const { return !stops_by && !ended; }
};

// The agents' Deployment.
struct Rollout {
  int wanted = 0;
  bool observed = false;  // The figures below describe its present spec.
  int updated = 0;
  int total = 0;
  std::optional<StartProblem> problem;
  std::optional<absl::Time> over_quota_since = std::nullopt;
};

struct ModelPool {
  std::string ns;
  std::string name;
  std::string key;
  std::string uid;
  int64_t generation = 0;
  bool deleting = false;

  std::string model;  // Its id or path.
  // For a model on the hub, ID@REVISION, followed by #REFRESH if model.refresh is set.
  std::string hub_source;
  std::optional<ResolvedRevision> resolution;  // Of `hub_source`, once it is known.
  std::vector<std::string> model_names;
  int replicas = 1;
  std::optional<ReplicaBounds> autoscaling;
  absl::Duration target_itl = absl::Milliseconds(50);
  absl::Duration scale_down_delay = absl::Minutes(5);
  absl::Duration max_wait = absl::Minutes(5);
  bool nodes_stay_warm = false;  // Its NVMe volume outlives a pod, on that pod's node.
  double shared_dollars_per_s = 0;
  PoolStatus status;

  std::vector<AgentPod> pods;
  std::vector<AgentPod> resolvers;
  std::string other_scaler;  // The name of an HPA that targets it.
  kube::Object object;
  kube::Object deployment;  // Null if there is none.

  bool awaits_resolution() const { return !hub_source.empty() && !resolution; }
  bool scales_itself() const { return autoscaling && other_scaler.empty(); }
  const std::string& model_label() const { return model_names[0]; }  // As its agents have it.
  std::string deployment_name() const { return name + "-agent"; }
};

}  // namespace rekindle
