#pragma once

#include <cstdint>
#include <vector>

#include "core/base/status.h"
#include "tools/doctor/product_references.h"
#include "tools/doctor/report.h"
#include "tools/doctor/step_timer.h"

namespace rekindle::doctor {

struct ProductSizes {
  int64_t cache_bytes = 0;  // See ProductTimer::Create().
  // If set, every shape and step is cut down so far that its time means nothing.
  bool shrinks = false;
};

// Times each product at 1, 64 and 2,048 tokens, beside its references. Where those skip one of
// these counts, it also times the counts on either side, and interpolates between their references.
// A summary of the ratios follows.
Status ReportProducts(const StepTimer& timer, const std::vector<TimedProduct>& products,
                      const ProductSizes& sizes, Report& report);

}  // namespace rekindle::doctor
