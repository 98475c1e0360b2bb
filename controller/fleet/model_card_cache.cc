#include "controller/fleet/model_card_cache.h"

#include <utility>

namespace rekindle {
namespace {

constexpr absl::Duration kFetchTimeout = absl::Seconds(30);

}  // namespace

void ModelCardCache::Get(const cluster::AgentEndpoint& agent, const std::string& model_id,
                         Done done) {
  std::erase_if(models_, [](const auto& entry) { return entry.second.expired(); });
  if (const auto known = models_.find(model_id); known != models_.end()) {
    if (const auto model = known->second.lock()) return done(model);
  }
  std::vector<Done>& waiting = waiting_[model_id];
  waiting.push_back(std::move(done));
  if (waiting.size() > 1) return;

  const auto publish = [this, model_id](const StatusOr<std::shared_ptr<const Model>>& model) {
    if (model.ok()) models_[model_id] = *model;
    const auto callers = waiting_.extract(model_id);
    for (const Done& caller : callers.mapped()) caller(model);
  };
  agent.Fetch(std::string(cluster::kModelPath) + model_id, kFetchTimeout,
              [this, client = agent.client, publish](StatusOr<std::string> bytes) {
                worker_.Post([this, client, publish, bytes = std::move(bytes)] {
                  client->Post(std::bind_front(publish, Read(bytes)));
                });
              });
}

StatusOr<std::shared_ptr<const ModelCardCache::Model>> ModelCardCache::Read(
    const StatusOr<std::string>& bytes) const {
  RETURN_IF_ERROR(bytes.status());
  ModelCard card;
  RETURN_IF_ERROR(cluster::Decode(*bytes, card));
  const auto served = prepare_(card);
  if (!served.ok()) {
    return FailedPrecondition("this controller cannot read its model: {}",
                              Message(served.status()));
  }
  return std::make_shared<const Model>(Model{*served, card.max_model_len});
}

}  // namespace rekindle
