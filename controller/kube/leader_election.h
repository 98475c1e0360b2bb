#pragma once

#include <mutex>
#include <string>
#include <thread>

#include "absl/time/time.h"
#include "controller/kube/client.h"

namespace rekindle::kube {

struct LeaderElectionOptions {
  std::string ns;
  std::string lease;
  std::string identity;                     // It must be unique among the candidates.
  Object owner;                             // An owner reference for the Lease. It may be null.
  absl::Duration term = absl::Seconds(15);  // How long the Lease lasts without being renewed.
};

// Competes for a Lease, on a thread of its own. Thread-safe.
//
// It never compares two machines' clocks. Others take the Lease over once they have seen it
// unchanged for a term. Its holder stops leading two thirds of a term after it began its last
// successful renewal.
class LeaderElection {
 public:
  LeaderElection(const Client& client, LeaderElectionOptions options);
  ~LeaderElection() { Resign(); }

  bool leading() const;

  // Stops competing, and frees the Lease for the next leader if it can. Only the thread that owns
  // this object may call it.
  void Resign();

 private:
  void Run(const Client& client, const std::stop_token& stop);
  // Tries to take or renew the Lease, and returns whether we hold it now.
  StatusOr<bool> Claim(const Client& client);
  void Release(const Client& client) const;

  const Client client_;
  const LeaderElectionOptions options_;
  const std::string path_;
  std::string seen_version_;
  absl::Time seen_at_;
  mutable std::mutex mutex_;
  absl::Time lead_until_ = absl::InfinitePast();
  std::jthread thread_;
};

}  // namespace rekindle::kube
