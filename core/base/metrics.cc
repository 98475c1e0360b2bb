// The series are prometheus-cpp's, but the registry is ours. The library's holds one lock for the
// whole of a scrape, and every thread that looks a series up would wait for it.
#include "core/base/metrics.h"

#include <fmt/format.h>

#include <atomic>
#include <cmath>
#include <mutex>
#include <set>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"

namespace rekindle {
namespace {

// Returns text such as `model="m",pool="p"`.
std::string FormatLabels(const Metrics::Labels& labels) {
  std::string text;
  for (const auto& [name, value] : labels) {
    text +=
        fmt::format("{}{}=\"{}\"", text.empty() ? "" : ",", name,
                    absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}));
  }
  return text;
}

std::string FormatNumber(double value) {
  if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
  return std::isnan(value) ? "NaN" : fmt::format("{}", value);
}

void AppendLine(std::string_view name, std::string_view labels, double value, std::string& page) {
  page.append(name).append("{").append(labels).append("} ").append(FormatNumber(value)) += '\n';
}

void AppendHistogram(const std::string& name, std::string_view labels,
                     const prometheus::Histogram& series, std::string& page) {
  const prometheus::ClientMetric::Histogram histogram = series.Collect().histogram;
  AppendLine(name + "_count", labels, static_cast<double>(histogram.sample_count), page);
  AppendLine(name + "_sum", labels, histogram.sample_sum, page);
  for (const auto& bucket : histogram.bucket) {
    AppendLine(name + "_bucket",
               fmt::format("{},le=\"{}\"", labels, FormatNumber(bucket.upper_bound)),
               static_cast<double>(bucket.cumulative_count), page);
  }
}

// The series of one name. They are never removed, and are linked in the order of their creation,
// so Render() may run without a lock while FindOrAdd() adds more.
class Family {
 public:
  Family(const std::string& name, std::string_view type, std::string_view help)
      : name_(name), heading_(fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type)) {}

  // Calls must not overlap each other.
  template <typename T, typename... Args>
  T& FindOrAdd(Metrics::Labels labels, const Args&... args) {
    const auto [entry, is_new] =
        series_.try_emplace(FormatLabels(labels), std::in_place_type<T>, args...);
    Series& series = entry->second;
    if (is_new) {
      labels.erase("tenant");
      series.labels = entry->first;
      series.sum_labels = &*sum_labels_.insert(FormatLabels(labels)).first;
      std::exchange(end_, &series.next)->store(&series);
    }
    return std::get<T>(series.value);
  }

  void Render(Metrics::View view, std::string& page) const {
    page += heading_;
    std::vector<const std::string*> order;
    absl::flat_hash_map<const std::string*, double> sums;
    for (const Series* series = first_; series != nullptr; series = series->next) {
      if (const auto* histogram = std::get_if<prometheus::Histogram>(&series->value)) {
        AppendHistogram(name_, series->labels, *histogram, page);
      } else if (view == Metrics::View::kByTenant) {
        AppendLine(name_, series->labels, series->Number(), page);
      } else {
        const auto [sum, is_new] = sums.try_emplace(series->sum_labels);
        sum->second += series->Number();
        if (is_new) order.push_back(series->sum_labels);
      }
    }
    for (const std::string* labels : order) AppendLine(name_, *labels, sums[labels], page);
  }

 private:
  struct Series {
    template <typename... Args>
    explicit Series(const Args&... args) : value(args...) {}

    double Number() const {
      const auto* counter = std::get_if<prometheus::Counter>(&value);
      return counter != nullptr ? counter->Value() : std::get<prometheus::Gauge>(value).Value();
    }

    std::variant<prometheus::Counter, prometheus::Gauge, prometheus::Histogram> value;
    std::string_view labels;
    const std::string* sum_labels = nullptr;  // The same labels without the tenant.
    std::atomic<const Series*> next = nullptr;
  };

  const std::string name_;
  const std::string heading_;
  std::map<std::string, Series> series_;  // The keys are the formatted labels.
  std::set<std::string> sum_labels_;
  std::atomic<const Series*> first_ = nullptr;
  std::atomic<const Series*>* end_ = &first_;  // The link that the next series is put in.
};

}  // namespace

struct Metrics::Registry {
  template <typename T, typename... Args>
  T& FindOrAdd(const std::string& name, std::string_view type, std::string_view help, Labels labels,
               const Args&... args) {
    const std::lock_guard lock(mutex);
    Family& family = families.try_emplace(name, name, type, help).first->second;
    return family.FindOrAdd<T>(std::move(labels), args...);
  }

  std::mutex mutex;
  std::map<std::string, Family> families;
};

Metrics::Metrics(const std::string& pool, const std::string& model)
    : common_{{"pool", pool}, {"model", model}}, registry_(std::make_shared<Registry>()) {}

Metrics Metrics::ForPool(const std::string& pool, const std::string& model) const {
  Metrics view = *this;
  view.common_ = {{"pool", pool}, {"model", model}};
  return view;
}

Metrics::Labels Metrics::WithCommon(Labels labels) const {
  labels.insert(common_.begin(), common_.end());
  return labels;
}

prometheus::Counter& Metrics::Counter(const std::string& name, const std::string& help,
                                      const Labels& labels) {
  return registry_->FindOrAdd<prometheus::Counter>(name, "counter", help, WithCommon(labels));
}

prometheus::Gauge& Metrics::Gauge(const std::string& name, const std::string& help,
                                  const Labels& labels) {
  return registry_->FindOrAdd<prometheus::Gauge>(name, "gauge", help, WithCommon(labels));
}

prometheus::Histogram& Metrics::Histogram(const std::string& name, const std::string& help,
                                          const std::vector<double>& bucket_bounds) {
  return registry_->FindOrAdd<prometheus::Histogram>(name, "histogram", help, common_,
                                                     bucket_bounds);
}

std::string Metrics::Render(View view) const {
  std::vector<const Family*> families;
  {
    const std::lock_guard lock(registry_->mutex);
    for (const auto& [name, family] : registry_->families) families.push_back(&family);
  }
  std::string page;
  for (const Family* family : families) family->Render(view, page);
  return page;
}

}  // namespace rekindle
