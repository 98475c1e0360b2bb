// The cases of the self-check for packed matrices and for experts.
#pragma once

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/forward_check.h"

namespace rekindle {

// Checks the embedding and every kind of product in each encoding of `format`, which is not kFloat.
Status CheckPackedKernels(Device& device, KvBlockFormat kv_format, KvType kv_type,
                          WeightFormat format, CheckedKernels& checked);

// Checks Route, and Experts in each encoding of `format`.
Status CheckExpertKernels(Device& device, KvBlockFormat kv_format, KvType kv_type,
                          WeightFormat format, CheckedKernels& checked);

}  // namespace rekindle
