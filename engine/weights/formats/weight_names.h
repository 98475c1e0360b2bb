// The names under which a checkpoint may hold a weight.
#pragma once

#include <string>
#include <vector>

#include "core/base/status.h"
#include "engine/program/program.h"
#include "engine/weights/formats/scheme.h"

namespace rekindle {

// One way of cutting a weight into tensors.
using TensorNames = std::vector<WeightPart>;

// The module that holds a model's embeddings, layers and last norm. Some families publish it under
// another name than "model", which transformers gives it in memory. A checkpoint, and the rules of
// its quantisation, may each use either.
class BodyName {
 public:
  // This is the published name, such as "backbone.", which the program's weights have.
  explicit BodyName(const Program& program);

  const std::string& prefix() const { return used_; }
  // Returns the last word of the published name.
  std::string_view last_word() const;
  BodyName InMemory() const;
  // Returns the name of one of the program's tensors in a checkpoint whose body has this name.
  std::string Apply(const std::string& tensor) const;

 private:
  std::string published_;  // These end with a dot, or are empty.
  std::string used_;
};

// Returns the weight's own parts, and then its fused tensor if it has one. Quantising tools split
// fused experts into one linear layer for each expert and projection, so those names come last.
std::vector<TensorNames> NamingsOf(const Weight& weight, const BodyName& body);

// Fails if it is not known how tools would lay out `part` in `scheme`.
Status CheckSchemeFits(const WeightPart& part, const Scheme& scheme);

// Returns `name` with the expert's number in place of kExpertPlaceholder.
std::string NameForExpert(const std::string& name, int expert);

// Returns a tensor's name without ".weight".
std::string ModuleOf(std::string_view tensor);

// Returns the names that a config's rules may have for the module that holds one part of one
// expert.
std::vector<std::string> ModuleNames(const std::vector<TensorNames>& namings, size_t part,
                                     int expert);

}  // namespace rekindle
