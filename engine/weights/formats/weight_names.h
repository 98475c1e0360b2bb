// The names under which a checkpoint may hold a weight.
#pragma once

#include <string>
#include <vector>

#include "engine/program/weight.h"

namespace rekindle {

// One way of cutting a weight into tensors.
using TensorNames = std::vector<WeightPart>;

// Returns the weight's own parts, and then its fused tensor if it has one. Quantising tools split
// fused experts into one linear layer for each expert and projection, so those names come last.
std::vector<TensorNames> NamingsOf(const Weight& weight);

// Returns `name` with the expert's number in place of kExpertPlaceholder.
std::string NameForExpert(const std::string& name, int expert);

// Returns a tensor's name without ".weight".
std::string ModuleOf(std::string_view tensor);

// Returns the names that a config's rules may have for the module that holds one part of one
// expert.
std::vector<std::string> ModuleNames(const std::vector<TensorNames>& namings, size_t part,
                                     int expert);

}  // namespace rekindle
