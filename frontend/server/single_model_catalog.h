#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/model_catalog.h"
#include "frontend/conversation/served_model.h"

namespace rekindle {

// The catalog of a process that runs one model itself, as `rekindle serve` does. Bind() always
// succeeds; if the engines cannot serve a request, the generator fails it. Thread-safe.
class SingleModelCatalog final : public ModelCatalog {
 public:
  // `placements` must outlive this object.
  SingleModelCatalog(std::vector<std::string> names, ModelBinding binding,
                     const PlacementLog& placements)
      : names_(std::move(names)), binding_(std::move(binding)), placements_(placements) {}

  std::vector<ModelListing> List() const override {
    std::vector<ModelListing> models;
    for (const std::string& name : names_) {
      models.push_back({name, binding_.labels, binding_.model->max_model_len});
    }
    return models;
  }

  bool knows_all_names() const override { return true; }

  std::optional<ModelBinding> Bind(const std::string& /*name*/,
                                   absl::FunctionRef<std::string()> /*conversation*/) override {
    return binding_;
  }

  void Await(HeldRequest waiter) override { waiter.done(OkStatus()); }

  void FindPlacements(const std::string& request_id, const std::string& /*asker*/,
                      std::function<void(StatusOr<std::vector<PlacementRecord>>)> done) override {
    done(placements_.Find(request_id));
  }

 private:
  const std::vector<std::string> names_;
  const ModelBinding binding_;
  const PlacementLog& placements_;
};

}  // namespace rekindle
