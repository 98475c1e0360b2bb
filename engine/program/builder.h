// Builds a Program. A call appends its operation and declares the weights that it reads, so a
// tensor is named only where it is used.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/program/program.h"

namespace rekindle {

// The sum that runs through all layers. An addend waits here for the next norm, which adds it.
class Residual {
 public:
  Residual(ValueId sum, float addend_scale) : sum_(sum), addend_scale_(addend_scale) {}

  // A norm must come between two additions.
  void operator+=(ValueId addend) { Add(addend, std::nullopt, std::nullopt); }
  // The addend is first normalised with `norm`, and the sum is then multiplied by `sum_scale`.
  void Add(ValueId addend, std::optional<WeightId> norm, std::optional<WeightId> sum_scale);

 private:
  friend class Scope;

  ValueId sum_;
  float addend_scale_;
  std::optional<ValueId> addend_;
  std::optional<WeightId> addend_norm_;
  std::optional<WeightId> sum_scale_;
};

// A linear module of a checkpoint, whose tensors are NAME.weight and perhaps NAME.bias.
struct LinearModule {
  std::string name;
  int outputs = 0;
  int run_size = 0;  // These two choose half of the module's outputs, as in WeightPart.
  int first_run = 0;
};

// The experts of one layer. A module's name may contain kExpertPlaceholder.
struct ExpertModules {
  int count = 0;
  int chosen = 0;
  bool renormalizes = true;
  std::string router;
  std::vector<LinearModule> gate_up;  // The gate and then the up, or one module that holds both.
  std::string down;
  // Version 5 of transformers can also save the tensors under the names that they have in memory.
  // These are the full name of the layer's experts module there, and that of its router.
  std::string experts_in_memory;
  std::string router_in_memory;
  Activation activation{};  // Without a gate, `gate_up` has only the up.
};

struct AttentionOptions {
  int rope_frequencies = 0;  // An index into Program::rope_frequencies.
  float scale = 1;
  // If set, each query and key head is normalised, with the modules q_norm and k_norm.
  std::optional<float> head_norm_epsilon{};
  CacheGroup group = CacheGroup::kFull;
  // These are as in op::Rope and op::Attention.
  float scale_offset = 0;
  bool values_from_keys = false;
  bool normalizes_values = false;
  std::optional<WeightId> sinks{};
};

// A module of a checkpoint, such as model.layers.0.mlp. The names that its methods take are
// relative to it. It is cheap to copy, and the program must outlive it.
class Scope {
 public:
  // Returns the scope of the whole checkpoint. `program` must have its vocabulary, its tables of
  // RoPE frequencies and its groups' shapes set. Each call of Attention() adds a layer to its
  // group.
  explicit Scope(Program& program) : program_(&program) {}

  Scope operator/(std::string_view child) const;
  Scope operator/(int index) const { return *this / std::to_string(index); }
  std::string FullName(std::string_view name) const { return prefix_ + std::string(name); }

  // The embeddings are multiplied by `scale`, and all that is added to them by `addend_scale`.
  Residual Embed(std::string_view name, int width, float scale, float addend_scale) const;
  ValueId Norm(std::string_view name, Residual& residual, float epsilon,
               float scale_offset = 0) const;
  ValueId Norm(WeightId scale, Residual& residual, float epsilon, float scale_offset = 0) const;
  // The outputs of the modules lie side by side in the result.
  ValueId Linear(const std::vector<LinearModule>& modules, ValueId in, bool has_bias = false) const;
  // Is like Linear(), but gives a kScores from weights that are never quantised.
  ValueId Scores(const std::vector<LinearModule>& modules, ValueId in, bool has_bias = false,
                 float scale = 1) const;
  ValueId GatedLinear(const std::vector<LinearModule>& gate_up, ValueId in,
                      Activation activation = {}) const;
  ValueId Attention(ValueId qkv, const AttentionOptions& options) const;
  // Appends the router, Route and Experts.
  ValueId Experts(const ExpertModules& modules, ValueId in,
                  std::optional<ValueId> shared = std::nullopt) const;
  // These two fill in the values that they write, and the second also its two matrices. They take
  // the rest of the operation as it is given.
  ValueId Route(op::Route route) const;
  ValueId Experts(const ExpertModules& modules, op::Experts experts) const;
  // Ends the program. With `tied`, the embedding table makes the logits, and `name` is unused.
  void Logits(std::string_view name, ValueId in, bool tied, float scale, float soft_cap = 0) const;

  // The rest is for blocks that append their own operations.

  // These declare a vector under its tensor's whole name, such as norm.weight.
  WeightId Vector(std::string_view name, int size) const;
  WeightId PreciseVector(std::string_view name, int size) const;
  WeightId AddVector(std::vector<WeightPart> parts, int experts = 0) const;
  ValueId AddValue(ValueKind kind, int width) const;
  // Returns the value that the operation is for.
  ValueId Append(const Op& op) const;
  int Width(ValueId value) const { return program_->values[value].width; }
  KvLayout& kv() const { return program_->kv; }

 private:
  WeightId AddMatrix(WeightRole role, const std::vector<LinearModule>& modules, int inputs,
                     int experts = 0, std::string fused_name = "") const;
  WeightId AddBias(const std::vector<LinearModule>& modules) const;

  Program* program_;
  std::string prefix_;  // It is empty, or ends with a dot.
};

}  // namespace rekindle
