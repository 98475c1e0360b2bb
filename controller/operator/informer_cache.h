#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "controller/kube/informer.h"
#include "controller/operator/model_pool.h"

namespace rekindle {

// Watches the release's pools and all that belongs to them. Thread-safe, and never blocks.
class InformerCache {
 public:
  // `release` must outlive it. `on_change` runs on any thread.
  InformerCache(const kube::Client& client, const Release& release,
                const std::function<void()>& on_change);

  // The namespaces that have not been read yet. Their pools are left out.
  std::vector<std::string> Unread() const;

  std::vector<ModelPool> Pools() const;
  // Including those whose pool has been deleted, and resolvers.
  std::vector<AgentPod> Pods() const;
  std::optional<int> CrdRevision() const;

 private:
  struct Space {
    kube::Informer pools;
    kube::Informer pods;
    kube::Informer deployments;
    kube::Informer autoscalers;
    kube::Informer events;

    bool listed() const {
      return pools.listed() && pods.listed() && deployments.listed() && autoscalers.listed();
    }
  };

  const Release& release_;
  std::vector<std::unique_ptr<Space>> spaces_;
  std::optional<kube::Informer> crd_;
};

}  // namespace rekindle
