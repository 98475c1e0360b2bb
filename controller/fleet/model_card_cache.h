#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/base/event_loop.h"
#include "core/model_card.h"
#include "core/model_catalog.h"
#include "net/cluster/session.h"

namespace rekindle {

// Fetches each model's card, with its tokenizer and chat template, from an agent. It does so once
// however many agents run the model, and keeps the result for as long as anyone uses it. Only the
// HTTP client's thread may use it.
class ModelCardCache {
 public:
  struct Model {
    std::shared_ptr<const ServedModel> served;
    int max_model_len = 0;
  };
  // Builds the frontend's form of a card. It runs on the cache's own thread, since reading a
  // tokenizer takes a while.
  using Prepare = std::function<StatusOr<std::shared_ptr<const ServedModel>>(const ModelCard&)>;
  using Done = std::function<void(const StatusOr<std::shared_ptr<const Model>>&)>;

  explicit ModelCardCache(Prepare prepare) : prepare_(std::move(prepare)) {}

  // `done` may be called before this returns.
  void Get(const cluster::AgentEndpoint& agent, const std::string& model_id, Done done);

 private:
  StatusOr<std::shared_ptr<const Model>> Read(const StatusOr<std::string>& bytes) const;

  const Prepare prepare_;
  std::map<std::string, std::weak_ptr<const Model>> models_;
  std::map<std::string, std::vector<Done>> waiting_;
  EventLoop worker_{"models"};
};

}  // namespace rekindle
