#include "tools/doctor/check_report.h"

#include <vector>

#include "engine/check/hybrid_check.h"
#include "engine/check/kernel_check.h"
#include "engine/check/packed_check.h"

namespace rekindle::doctor {

Status ReportCheck(Device& device, KvBlockFormat layout, KvType kv_type, Report& report,
                   bool is_brief) {
  std::vector<Status> failures;
  CheckedKernels passed;
  const auto check_part = [&](auto check, const auto&... arguments) {
    CheckedKernels checked = passed;
    if (const Status status = check(device, layout, arguments..., checked); status.ok()) {
      passed = checked;
    } else {
      failures.push_back(status);
    }
  };
  if (const StatusOr<CheckedKernels> dense = CheckKernels(device, layout, {kv_type}); dense.ok()) {
    passed = *dense;
    const KernelSet all = AllKernels(kv_type);
    for (const WeightFormat format : all.packed) check_part(CheckPackedKernels, kv_type, format);
    for (const WeightFormat format : all.experts) check_part(CheckExpertKernels, kv_type, format);
    for (const HybridShape& shape : all.hybrids) {
      check_part(is_brief ? CheckHybridBriefly : CheckHybridKernels, shape);
    }
  } else {
    failures.push_back(dense.status());  // The other checks need these kernels too.
  }
  for (const auto& [name, error] : passed.entries) {
    report.Line("  {:<24} ok{}", name,
                error > 0 ? fmt::format(", at worst {:.1f}% of the tolerance", 100 * error) : "");
  }
  for (const Status& failure : failures) report.Line("  FAILED: {}", Message(failure));
  return failures.empty() ? OkStatus() : failures.front();
}

}  // namespace rekindle::doctor
