#include "cli/flags/price_flags.h"

#include <charconv>

namespace rekindle {
namespace {

// This is far above any real price or wattage, yet small enough that no sum overflows.
constexpr double kMaxAmount = 1e12;

FlagType<double> AmountValue(std::string placeholder, double min = 0) {
  const auto parse = [min](const std::string& text) -> StatusOr<double> {
    double value = 0;
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    if (error != std::errc() || stop != end) {
      return InvalidArgument("\"{}\" is not a plain number such as 2.50, with no unit or comma",
                             text);
    }
    if (value >= min && value <= kMaxAmount) return value;
    return InvalidArgument("{} is not between {} and {}", text, min, kMaxAmount);
  };
  const auto format = [](const double& value) {
    return value == 0 ? "" : fmt::format("{}", value);
  };
  return {std::move(placeholder), parse, format};
}

}  // namespace

std::vector<Flag> PriceFlags(Prices& prices, PowerModel& power) {
  const FlagType<double> dollars = AmountValue("DOLLARS");
  const FlagType<double> watts = AmountValue("WATTS");
  return {
      {"price-gpu-hour", prices.gpu_hour, dollars, "Rent of a GPU, or of an engine on the CPU"},
      {"price-node-hour", prices.node_hour, dollars, "Rent of the rest of a server"},
      {"price-host-tib-month", prices.host_tib_month, dollars, "Rent of host cache"},
      {"price-nvme-tib-month", prices.nvme_tib_month, dollars, "Rent of NVMe cache"},
      {"price-shared-tib-month", prices.shared_tib_month, dollars, "Rent of the shared volume"},
      {"price-kwh", prices.kwh, dollars, "Electricity"},
      {"buy-gpu", prices.buy_gpu, dollars, "Purchase price of a GPU"},
      {"buy-node", prices.buy_node, dollars, "Purchase price of the rest of a server"},
      {"buy-host-tib", prices.buy_host_tib, dollars, "Purchase price of host memory"},
      {"buy-nvme-tib", prices.buy_nvme_tib, dollars, "Purchase price of NVMe"},
      {"buy-shared-tib", prices.buy_shared_tib, dollars, "Purchase price of the shared volume"},
      {"lifetime-years", prices.lifetime_years, AmountValue("YEARS", 0.01),
       "The years over which purchase prices are spread"},
      {"watts-gpu-idle", power.gpu_idle_watts, watts,
       "Drawn by an idle GPU, if not measured [100]"},
      {"watts-gpu-busy", power.gpu_busy_watts, watts, "Drawn by a busy GPU, if not measured [700]"},
      {"watts-node", power.node_watts, watts, "Drawn by the rest of a server [200 a GPU]"},
      {"watts-host-tib", power.host_tib_watts, watts, "Drawn by host memory"},
      {"watts-nvme-tib", power.nvme_tib_watts, watts, "Drawn by NVMe"},
  };
}

}  // namespace rekindle
