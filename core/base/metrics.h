#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace rekindle {

// A process's metrics, each labelled with its pool and model. Thread-safe. Asking again for the
// same name and labels gives the same series, which lives as long as this object or any copy.
class Metrics {
 public:
  using Labels = std::map<std::string, std::string>;

  // kSummed adds up the series that differ only in their "tenant" label, and leaves that label out.
  enum class View { kByTenant, kSummed };

  Metrics(const std::string& pool, const std::string& model);

  // Returns a view that shares this object's registry, and labels its series with another pool and
  // model.
  Metrics ForPool(const std::string& pool, const std::string& model) const;

  prometheus::Counter& Counter(const std::string& name, const std::string& help,
                               const Labels& labels = {});
  prometheus::Gauge& Gauge(const std::string& name, const std::string& help,
                           const Labels& labels = {});
  prometheus::Histogram& Histogram(const std::string& name, const std::string& help,
                                   const std::vector<double>& bucket_bounds);

  // Returns all series in Prometheus's text format. It blocks no other call, however many series
  // there are.
  std::string Render(View view = View::kByTenant) const;

 private:
  struct Registry;

  Labels WithCommon(Labels labels) const;

  Labels common_;
  std::shared_ptr<Registry> registry_;
};

}  // namespace rekindle
