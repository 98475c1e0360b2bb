// What a model takes in memory and in arithmetic. It all follows from the program, so it needs
// neither the weights nor a device.
#pragma once

#include <cstdint>
#include <map>

#include "engine/program/program.h"

namespace rekindle {

struct ProgramCosts {
  int64_t parameters = 0;
  // The parameters that one token uses. They leave out the experts that it does not choose.
  int64_t active_parameters = 0;
  int64_t weight_bytes = 0;
  std::map<WeightFormat, int64_t> weight_bytes_by_format;
  // The bytes of weights that a step of one token reads.
  int64_t decode_weight_bytes = 0;
  // The multiplications and additions of one token's products, counting the logits but not
  // attention.
  int64_t flops_per_token = 0;
};

ProgramCosts CostsOf(const Program& program);

}  // namespace rekindle
