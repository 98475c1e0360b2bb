// The interface through which a frontend finds the models that it can serve, and their engines.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base/status.h"
#include "core/generator.h"
#include "core/placement_log.h"

namespace rekindle {

struct ServedModel;  // The frontend builds this from a ModelCard.

// The values of the `pool` and `model` labels of a pool's metrics.
struct PoolLabels {
  std::string pool;
  std::string model;

  friend auto operator<=>(const PoolLabels&, const PoolLabels&) = default;
};

struct ModelListing {
  std::string name;
  PoolLabels labels;
  std::optional<int> max_model_len;  // It is empty until an agent has reported it.
};

// One model's tokenizer, together with the engines that run exactly that model. A request keeps its
// binding to the end, so its answer comes from one model even while the pool changes to another.
struct ModelBinding {
  std::shared_ptr<const ServedModel> model;
  std::shared_ptr<Generator> generator;
  PoolLabels labels;
};

// A request that is held because its model has no engine ready.
struct HeldRequest {
  std::string name;
  std::string tenant;
  size_t size_bytes = 0;
  std::function<bool()> has_left;  // Says whether the client has gone. Any thread may poll it.
  // The catalog calls this once, on any thread, when the wait is over. If the status is OK, the
  // caller should try Bind() again.
  std::function<void(Status)> done;
};

// Lists the models that can be served, and binds requests to them. Thread-safe, and never blocks.
class ModelCatalog {
 public:
  virtual ~ModelCatalog() = default;

  // A name that several pools share is listed once for each.
  virtual std::vector<ModelListing> List() const = 0;
  // Returns false while an agent that has never been reached might bring another model name.
  virtual bool knows_all_names() const = 0;

  // Returns nothing if no engine is ready for the model `name`. If several pools or model versions
  // have that name, requests for which `conversation` returns the same text get the same binding.
  virtual std::optional<ModelBinding> Bind(const std::string& name,
                                           absl::FunctionRef<std::string()> conversation) = 0;
  // Holds a request until Bind() is worth trying again, its client leaves or its time is up.
  virtual void Await(HeldRequest request) = 0;

  // Finds the placement records of a request, whichever tenant made it, so the caller must filter
  // them by tenant. Searches are limited per tenant, and this one counts against `asker`.
  // `request_id` must have only letters, digits and dashes. `done` runs on any thread.
  virtual void FindPlacements(const std::string& request_id, const std::string& asker,
                              std::function<void(StatusOr<std::vector<PlacementRecord>>)> done) = 0;
};

}  // namespace rekindle
