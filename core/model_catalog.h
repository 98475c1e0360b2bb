// What a frontend knows of the models behind it.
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

struct ServedModel;  // The frontend's own form of a ModelCard.

// The labels that a pool's metrics have.
struct PoolLabels {
  std::string pool;
  std::string model;

  friend auto operator<=>(const PoolLabels&, const PoolLabels&) = default;
};

struct ModelListing {
  std::string name;
  PoolLabels labels;
  std::optional<int> max_model_len;  // Empty until an agent has said.
};

// One model's tokenizer, with the engines that run that very model. A request keeps its binding to
// the end, so its answer comes from one model even while the pool changes to another.
struct ModelBinding {
  std::shared_ptr<const ServedModel> model;
  std::shared_ptr<Generator> generator;
  PoolLabels labels;
};

// A request for a model that has no engine ready.
struct HeldRequest {
  std::string name;
  std::string tenant;
  size_t size_bytes = 0;
  std::function<bool()> has_left;    // Polled, on any thread.
  std::function<void(Status)> done;  // Called once, on any thread. OK means: bind again.
};

// Thread-safe, and never blocks.
class ModelCatalog {
 public:
  virtual ~ModelCatalog() = default;

  // Pools may share a name, which is then listed for each.
  virtual std::vector<ModelListing> List() const = 0;
  // False while an agent that has never been reached might bring another name.
  virtual bool knows_all_names() const = 0;

  // Nothing if no engine is ready under that name. Where there is a choice, requests for which
  // `conversation` gives the same text get the same binding.
  virtual std::optional<ModelBinding> Bind(const std::string& name,
                                           absl::FunctionRef<std::string()> conversation) = 0;
  virtual void Await(HeldRequest waiter) = 0;

  // It gives those of any tenant. `request_id` has only letters, digits and dashes. `done` runs on
  // any thread.
  virtual void FindPlacements(const std::string& request_id, const std::string& asker,
                              std::function<void(StatusOr<std::vector<PlacementRecord>>)> done) = 0;
};

}  // namespace rekindle
