#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/generator.h"
#include "tools/simulate/simulated_cluster.h"

namespace rekindle {

// Gathers the figures that only a simulated run reports, such as how busy its GPUs and disks were.
// Rates cover the time in which measured requests arrived. Not thread-safe.
class RunStatistics {
 public:
  // Both arguments outlive this.
  RunStatistics(const SimulationContext& context, const SimulatedCluster& cluster)
      : context_(context), cluster_(cluster) {}

  // Call this for every request, and the next two only for measured ones.
  void OnSent(bool is_measured);
  void OnFirstToken(double predicted_ttft_s, absl::Duration ttft);
  void OnFinished(const Usage& usage);

  // Returns the figures by their names in the report, or none if nothing was measured.
  std::vector<std::pair<std::string, double>> Extras();

 private:
  // These counters only grow, so the difference of two readings is what happened between them.
  struct Totals {
    Nanos time = 0;
    double gpu_busy = 0;
    double gpu_stopped = 0;
    double disk_read_bytes = 0;
    double disk_write_bytes = 0;
    double stored_kv_bytes = 0;
    double stored_checkpoint_bytes = 0;
    double preemptions = 0;
    double transfer_wait_s = 0;
    double requests = 0;
  };

  Totals ReadTotals() const;
  // Returns the share of the source's blocks that were used, or nothing if it fetched none.
  std::optional<double> PrefetchPrecision(PrefetchSource source) const;

  const SimulationContext& context_;
  const SimulatedCluster& cluster_;
  double sent_ = 0;
  std::optional<Totals> first_;
  Totals last_;
  std::vector<double> prediction_errors_;
  double prompt_tokens_ = 0;
  PerTier<double> cached_tokens_;
};

}  // namespace rekindle
