#pragma once

#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "controller/kube/credentials.h"
#include "controller/kube/json.h"
#include "core/base/status.h"

namespace rekindle::kube {

// A type of Kubernetes object.
struct Resource {
  const char* api_version;
  const char* plural;

  // Returns the API path of the collection, or of the object `name`. `ns` is the namespace, and is
  // empty for a cluster-scoped resource.
  std::string Path(const std::string& ns, const std::string& name = "") const;
};

inline constexpr Resource kAutoscalers = {"autoscaling/v2", "horizontalpodautoscalers"};
inline constexpr Resource kCrds = {"apiextensions.k8s.io/v1", "customresourcedefinitions"};
inline constexpr Resource kDeployments = {"apps/v1", "deployments"};
inline constexpr Resource kDisruptionBudgets = {"policy/v1", "poddisruptionbudgets"};
inline constexpr Resource kEvents = {"v1", "events"};
inline constexpr Resource kLeases = {"coordination.k8s.io/v1", "leases"};
inline constexpr Resource kPods = {"v1", "pods"};
inline constexpr Resource kSecrets = {"v1", "secrets"};

// Selects the objects of the collection at `path`, by a label selector and a field selector.
struct ListOptions {
  std::string path;
  std::string labels = {};
  std::string fields = {};
  int page_size = 500;
};

struct ObjectList {
  std::vector<Object> items;
  std::string version;  // The resourceVersion from which a watch continues.
};

enum class WatchEventType { kPut, kDeleted };
enum class OnConflict { kForce, kFail };

// Makes blocking calls to the Kubernetes API server. Thread-safe. An error carries the server's
// message. Its code is NotFound for 404, Aborted for 409, OutOfRange for 410, and Unavailable if a
// retry may help.
class Client {
 public:
  explicit Client(Credentials credentials) : credentials_(std::move(credentials)) {}

  // Returns a copy whose calls fail at once when `stop` is requested.
  Client WithStopToken(std::stop_token stop) const;

  StatusOr<Object> Get(const std::string& path) const;
  StatusOr<ObjectList> List(const ListOptions& selection) const;

  // Delivers the changes after `version`, and advances it. Returns OK when the server ends the
  // watch, as it does within a minute, and OutOfRange if `version` is too old.
  Status Watch(const ListOptions& selection, std::string& version,
               absl::FunctionRef<void(WatchEventType, Object)> on_change) const;

  StatusOr<Object> Create(const std::string& collection, const Json& object) const;
  // Makes a server-side apply, which creates the object if it is missing. Unlike Create(), RBAC can
  // allow this for a single name.
  StatusOr<Object> Apply(const std::string& path, const Json& object, const std::string& manager,
                         OnConflict on_conflict) const;
  // Sends a JSON merge patch. Fails with Aborted if the patch holds a resourceVersion that is not
  // the object's.
  StatusOr<Object> Patch(const std::string& path, const Json& patch) const;
  Status Delete(const std::string& path) const;

 private:
  struct Call;

  Credentials credentials_;
  std::stop_token stop_;
};

}  // namespace rekindle::kube
