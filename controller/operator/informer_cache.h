#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "controller/kube/informer.h"
#include "controller/operator/model_pool.h"

namespace rekindle {

// Keeps a local copy of the release's ModelPools and of the objects that belong to them.
// Thread-safe, and never blocks.
class InformerCache {
 public:
  // `release` must outlive the cache. `on_change` runs on any thread.
  InformerCache(const kube::Client& client, const Release& release,
                const std::function<void()>& on_change);

  // Returns the namespaces that have not been listed yet. Pools() leaves their pools out.
  std::vector<std::string> Unread() const;

  std::vector<ModelPool> Pools() const;
  // Includes resolver pods, and the pods of pools that have been deleted.
  std::vector<AgentPod> Pods() const;
  std::optional<int> CrdRevision() const;

 private:
  struct NamespaceInformers {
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
  std::vector<std::unique_ptr<NamespaceInformers>> informers_;
  std::optional<kube::Informer> crd_;
};

}  // namespace rekindle
