#include "controller/operator/operator.h"

#include <unistd.h>

#include <algorithm>
#include <climits>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "controller/operator/manifests.h"
#include "core/base/clock.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

// Start-up waits only this long for the other watched namespaces. One that was deleted, or has lost
// our Role, must not keep the rest from being served.
constexpr absl::Duration kOthersPatience = absl::Seconds(10);

// Returns this replica's name in the leader election. It stays the same when the container
// restarts, so a leader can go on leading at once.
std::string Identity() {
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  return fmt::format("{}_{}", host, getpid());
}

}  // namespace

Operator::Operator(kube::Credentials credentials, Release release)
    : release_(std::move(release)),
      client_(std::move(credentials)),
      writer_(client_.WithStopToken(stopping_.get_token())),
      cluster_token_(client_, release_, release_.cluster_token),
      metrics_token_(client_, release_, release_.metrics_token),
      cache_(client_, release_, [this] {
        sync_loop_.Trigger();
        reconcile_loop_.Trigger();
      }) {
  if (release_.api_key) api_key_.emplace(client_, release_, *release_.api_key);
}

StatusOr<std::unique_ptr<Operator>> Operator::Connect(kube::Credentials credentials,
                                                      Release release) {
  const std::string server = credentials.server;
  std::unique_ptr<Operator> self(new Operator(std::move(credentials), std::move(release)));
  Backoff backoff;
  Status logged;
  const absl::Time start = MonotonicNow();
  for (int tries = 1;; ++tries) {
    Status status = self->FindOwner();
    if (absl::IsUnauthenticated(status)) {
      return PermissionDenied("{} refuses our credentials: {}", server, Message(status));
    }
    if (status.ok()) status = self->DetectOpenShift();
    if (status.ok()) status = self->EnsureSecrets(self->client_);
    if (status.ok())
      status = self->CheckCache(/*patient=*/MonotonicNow() - start < kOthersPatience);
    if (status.ok()) return self;
    if (tries > 3 && std::exchange(logged, status) != status) {
      LogWarning("waiting to start: {}", Message(status));
    }
    absl::SleepFor(backoff.Next());
  }
}

Status Operator::CheckCache(bool patient) const {
  const std::vector<std::string> unread = cache_.Unread();
  if (unread.empty()) return OkStatus();
  const std::string names = absl::StrJoin(unread, ", ");
  if (patient || std::ranges::count(unread, release_.ns) > 0) {
    return Unavailable("the pools of {} have not been read yet; is the ModelPool CRD installed?",
                       names);
  }
  LogWarning("starting without the pools of {}, until they can be read", names);
  return OkStatus();
}

// Looks up the controllers' Deployment. It is made the owner of the Lease and the generated
// Secrets, so that they are deleted with it.
Status Operator::FindOwner() {
  const StatusOr<kube::Object> deployment =
      client_.Get(kube::kDeployments.Path(release_.ns, release_.controller_name()));
  if (deployment.ok()) owner_ = ReferenceTo(**deployment);
  return absl::IsNotFound(deployment.status()) ? OkStatus() : deployment.status();
}

// This needs no RBAC rule, since every account may ask whether an API group exists.
Status Operator::DetectOpenShift() {
  const Status status = client_.Get("/apis/security.openshift.io").status();
  release_.on_openshift = status.ok();
  return absl::IsUnavailable(status) ? status : OkStatus();
}

Status Operator::EnsureSecrets(const kube::Client& client) {
  Status status = cluster_token_.Ensure(client, owner_);
  status.Update(metrics_token_.Ensure(client, owner_));
  if (api_key_) status.Update(api_key_->Ensure(client, owner_));
  return status;
}

void Operator::Start(FleetControl& fleet, const Metrics& metrics) {
  fleet_ = &fleet;
  fleet_sync_.emplace(fleet, metrics);
  volume_cost_.emplace(metrics);
  SyncFleet();
  election_.emplace(client_, kube::LeaderElectionOptions{release_.ns, release_.controller_name(),
                                                         Identity(), owner_});
  sync_loop_.Start([this] { SyncFleet(); });
  reconcile_loop_.Start([this] { Reconcile(); });
}

void Operator::Resign() {
  if (election_) election_->Resign();
}

void Operator::Stop() {
  stopping_.request_stop();
  reconcile_loop_.Stop();
  sync_loop_.Stop();
  Resign();
}

void Operator::SyncFleet() {
  const std::vector<ModelPool> pools = cache_.Pools();
  fleet_sync_->Update(pools, cache_.Pods(), MonotonicNow());
  volume_cost_->Advance(pools, election_ && election_->leading(), MonotonicNow());
}

void Operator::Reconcile() {
  if (election_->leading()) {
    const Status status = EnsureSecrets(writer_);
    if (std::exchange(secret_problem_, status) != status && !status.ok()) {
      LogWarning("{}", Message(status));
    }
  }
  const std::vector<ModelPool> pools = cache_.Pools();
  const std::vector<PoolState> states = fleet_->Pools();
  const NodeWeights node_weights = WeighNodes(cache_.Pods());
  std::erase_if(reconcilers_, [&](const auto& entry) {
    return std::ranges::find(pools, entry.first, &ModelPool::uid) == pools.end();
  });
  for (const ModelPool& pool : pools) {
    if (stopping_.stop_requested()) return;
    reconcilers_.try_emplace(pool.uid, writer_, release_)
        .first->second.Reconcile(pool, {.leading = election_->leading(),
                                        .state = StateOf(pool, states),
                                        .desired_agents = fleet_sync_->DesiredAgents(pool),
                                        .crd_revision = cache_.CrdRevision(),
                                        .tokens = {cluster_token_.All(), metrics_token_.All()},
                                        .node_weights = node_weights});
  }
}

}  // namespace rekindle
