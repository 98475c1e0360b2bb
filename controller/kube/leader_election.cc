#include "controller/kube/leader_election.h"

#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "core/base/backoff.h"
#include "core/base/clock.h"
#include "core/base/log.h"

namespace rekindle::kube {

LeaderElection::LeaderElection(const Client& client, LeaderElectionOptions options)
    : client_(client),
      options_(std::move(options)),
      path_(kLeases.Path(options_.ns, options_.lease)),
      thread_([this](const std::stop_token& stop) { Run(client_.WithStopToken(stop), stop); }) {}

bool LeaderElection::leading() const {
  const std::lock_guard lock(mutex_);
  return MonotonicNow() < lead_until_;
}

void LeaderElection::Resign() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  thread_.join();
  {
    const std::lock_guard lock(mutex_);
    lead_until_ = absl::InfinitePast();
  }
  // An unreachable API server must not delay the shutdown for long.
  std::stop_source patience;
  const std::jthread timer([&](const std::stop_token& done) {
    SleepUnlessStopped(absl::Seconds(2), done);
    patience.request_stop();
  });
  Release(client_.WithStopToken(patience.get_token()));
}

void LeaderElection::Run(const Client& client, const std::stop_token& stop) {
  bool led = false;
  Status logged;
  for (; !stop.stop_requested(); SleepUnlessStopped(options_.term / 8, stop)) {
    const absl::Time start = MonotonicNow();
    const StatusOr<bool> held = Claim(client);
    if (held.ok()) {
      const std::lock_guard lock(mutex_);
      lead_until_ = *held ? start + options_.term * 2 / 3 : absl::InfinitePast();
    } else if (held.status() != logged && !absl::IsAborted(held.status()) &&
               !stop.stop_requested()) {
      LogWarning("cannot claim the Lease {}: {}", options_.lease, Message(held.status()));
    }
    logged = held.status();
    if (leading() != led) {
      led = !led;
      LogInfo("this replica {}", led ? "is now the leader" : "no longer leads");
    }
  }
}

StatusOr<bool> LeaderElection::Claim(const Client& client) {
  const std::string now = MicroTimestamp(absl::Now());
  Json lease = {{"apiVersion", kLeases.api_version},
                {"kind", "Lease"},
                {"metadata", {{"name", options_.lease}}}};
  if (options_.owner) lease["metadata"]["ownerReferences"] = Json::array({*options_.owner});

  // A missing Lease is created without a holder, so that it can be won only by the conditional
  // write below.
  StatusOr<Object> found = client.Get(path_);
  if (absl::IsNotFound(found.status())) {
    found = client.Apply(path_, lease, "rekindle-election", OnConflict::kFail);
  }
  ASSIGN_OR_RETURN(const Object present, std::move(found));

  const std::string version = TextAt(*present, {"metadata", "resourceVersion"});
  if (std::exchange(seen_version_, version) != version) seen_at_ = MonotonicNow();
  const std::string holder = TextAt(*present, {"spec", "holderIdentity"});
  Json& spec = lease["spec"];
  if (holder != options_.identity) {
    const absl::Duration term =
        absl::Seconds(IntegerAt(*present, {"spec", "leaseDurationSeconds"}));
    if (!holder.empty() && MonotonicNow() < seen_at_ + term) return false;
    spec["holderIdentity"] = options_.identity;
    spec["acquireTime"] = now;
    spec["leaseTransitions"] = IntegerAt(*present, {"spec", "leaseTransitions"}, -1) + 1;
  }
  spec["renewTime"] = now;
  spec["leaseDurationSeconds"] = absl::ToInt64Seconds(absl::Ceil(options_.term, absl::Seconds(1)));
  lease["metadata"]["resourceVersion"] = version;
  RETURN_IF_ERROR(client.Patch(path_, lease).status());
  return true;
}

// If this fails, the Lease runs out by itself.
void LeaderElection::Release(const Client& client) const {
  const StatusOr<Object> lease = client.Get(path_);
  if (!lease.ok() || TextAt(**lease, {"spec", "holderIdentity"}) != options_.identity) return;
  Json patch;
  patch["metadata"]["resourceVersion"] = TextAt(**lease, {"metadata", "resourceVersion"});
  patch["spec"]["holderIdentity"] = nullptr;
  client.Patch(path_, patch).IgnoreError();
}

}  // namespace rekindle::kube
