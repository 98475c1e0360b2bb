#include "tools/simulate/hardware_profile.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <variant>
#include <vector>

#include "absl/strings/numbers.h"
#include "core/base/file.h"
#include "core/base/units.h"
#include "core/token.h"

namespace rekindle {
namespace {

using Target =
    std::variant<int64_t*, absl::Duration*, double*, std::map<int, double>*, NearMemory::Kind*>;
using KeyList = std::vector<std::pair<std::string, Target>>;

constexpr const char* kKindNames[] = {"none", "in-memory", "host"};

std::optional<std::string> Shipped(const std::string& name) {
  const std::map<std::string, std::string> shipped = {
#include "shipped_profiles.inc"
  };
  return shipped.contains(name) ? std::optional(shipped.at(name)) : std::nullopt;
}
constexpr const char* kShippedNames = "mi100, mi100-pim, h100-host, h100, samsung";

KeyList MainKeys(HardwareProfile& to) {
  return {{"gpus-per-node", &to.gpus_per_node},
          {"kv-bytes-per-token", &to.kv_bytes_per_token},
          {"window-bytes-per-token", &to.window_bytes_per_token},
          {"window-tokens", &to.window_tokens},
          {"state-bytes", &to.state_bytes},
          {"kv-bits", &to.kv_bits},
          {"head-size", &to.head_size},
          {"context-tokens", &to.context_tokens},
          {"pipeline-depth", &to.pipeline_depth},
          {"request-overhead", &to.request_overhead},
          {"report-interval", &to.report_interval},
          {"report-delay", &to.report_delay},
          {"step-by-tokens", &to.step.by_tokens},
          {"step-per-draw", &to.step.draw_s},
          {"step-per-decode-context", &to.step.decode_context_s},
          {"step-per-prefill-pair", &to.step.prefill_pair_s},
          {"device-cache", &to.device_cache},
          {"host-cache", &to.host_cache},
          {"nvme-cache", &to.nvme_cache},
          {"shared-cache", &to.shared_cache},
          {"pcie-rate", &to.pcie_rate},
          {"nvme-read-rate", &to.nvme_read_rate},
          {"nvme-write-rate", &to.nvme_write_rate},
          {"nvme-latency", &to.nvme_latency},
          {"shared-rate", &to.shared_rate},
          {"shared-latency", &to.shared_latency},
          {"network-rate", &to.network_rate},
          {"network-latency", &to.network_latency},
          {"slo-ttft", &to.slo_ttft},
          {"slo-itl", &to.slo_itl}};
}

KeyList NearMemoryKeys(HardwareProfile& to) {
  NearMemory& unit = to.near_memory;
  return {{"near-memory", &unit.kind},
          {"near-memory-rate", &unit.rate},
          {"near-memory-flops", &unit.flops},
          {"near-memory-round-trip", &unit.round_trip_s},
          {"near-memory-layout-rate", &unit.layout_rate},
          {"near-memory-tile", &unit.tile},
          {"near-memory-group", &unit.group},
          {"near-memory-weights", &unit.weights},
          {"near-memory-watts", &unit.watts},
          {"gpu-watts", &unit.gpu_watts},
          {"gpu-waiting-watts", &unit.gpu_waiting_watts},
          {"layers", &to.model.layers},
          {"query-heads", &to.model.query_heads},
          {"weight-bytes", &to.model.weight_bytes}};
}

Status Read(const YAML::Node& node, NearMemory::Kind& kind) {
  const auto* name = std::ranges::find(kKindNames, node.Scalar());
  if (name == std::end(kKindNames)) {
    return InvalidArgument("\"{}\" is not in-memory, host or none", node.Scalar());
  }
  kind = static_cast<NearMemory::Kind>(name - kKindNames);
  return OkStatus();
}

Status Read(const YAML::Node& node, int64_t& value) {
  ASSIGN_OR_RETURN(value, ParseSize(node.Scalar()));
  return OkStatus();
}

Status Read(const YAML::Node& node, absl::Duration& value) {
  ASSIGN_OR_RETURN(value, ParseTime(node.Scalar()));
  return OkStatus();
}

// absl::Duration counts quarters of a nanosecond, which is too coarse for the time of one attention
// pair.
Status Read(const YAML::Node& node, double& seconds) {
  const std::string& text = node.Scalar();
  ASSIGN_OR_RETURN(const absl::Duration rounded, ParseTime(text));
  double nanoseconds = 0;
  const bool exact =
      text.ends_with("ns") && absl::SimpleAtod(text.substr(0, text.size() - 2), &nanoseconds);
  seconds = exact ? nanoseconds * 1e-9 : absl::ToDoubleSeconds(rounded);
  return OkStatus();
}

Status Read(const YAML::Node& node, std::map<int, double>& points) {
  if (!node.IsMap()) return InvalidArgument("it must map token counts to times");
  points.clear();
  for (const auto& point : node) {
    int tokens = 0;
    if (!absl::SimpleAtoi(point.first.Scalar(), &tokens) || tokens < 1) {
      return InvalidArgument("\"{}\" is not a count of tokens", point.first.Scalar());
    }
    RETURN_IF_ERROR(Read(point.second, points[tokens]));
  }
  return OkStatus();
}

std::string Format(NearMemory::Kind kind) { return kKindNames[static_cast<int>(kind)]; }
std::string Format(int64_t value) { return std::to_string(value); }
std::string Format(absl::Duration value) { return FormatTime(value); }
std::string Format(double seconds) { return fmt::format("{:.3f}ns", seconds * 1e9); }
std::string Format(const std::map<int, double>& points) {
  std::string text;
  for (const auto& [tokens, seconds] : points) {
    text += fmt::format("{}{}: {:.3f}ms", text.empty() ? "" : ", ", tokens, seconds * 1e3);
  }
  return "{" + text + "}";
}

StatusOr<HardwareProfile> Base(const YAML::Node& name) {
  if (!name) return HardwareProfile();
  if (const std::optional<std::string> text = Shipped(name.Scalar())) return ParseHardware(*text);
  return InvalidArgument("line {}: base: \"{}\" is none of {}", name.Mark().line + 1, name.Scalar(),
                         kShippedNames);
}

StatusOr<HardwareProfile> FromDocument(const YAML::Node& document) {
  if (!document.IsMap()) return InvalidArgument("a profile is a map of keys to values");
  ASSIGN_OR_RETURN(HardwareProfile hardware, Base(document["base"]));
  const bool has_unit =
      document["near-memory"] || hardware.near_memory.kind != NearMemory::Kind::kNone;
  std::map<std::string, Target> keys;
  for (const KeyList& list : {MainKeys(hardware), NearMemoryKeys(hardware)}) {
    keys.insert(list.begin(), list.end());
  }
  std::set<std::string> seen;
  for (const auto& entry : document) {
    const std::string& name = entry.first.Scalar();
    const std::string place = fmt::format("line {}: {}", entry.first.Mark().line + 1, name);
    if (!seen.insert(name).second) return InvalidArgument("{}: given twice", place);
    if (name == "base") continue;
    const auto key = keys.find(name);
    if (key == keys.end()) return InvalidArgument("{}: no such key", place);
    if (name.starts_with("near-memory-") && !has_unit) {
      return InvalidArgument("{}: needs near-memory: in-memory or host", place);
    }
    const auto read = [&](auto* target) { return Read(entry.second, *target); };
    RETURN_IF_ERROR(WithContext(std::visit(read, key->second), place));
  }
  RETURN_IF_ERROR(CheckHardware(hardware));
  return hardware;
}

}  // namespace

double StepTiming::Seconds(const StepWork& work, int draws) const {
  const int tokens = static_cast<int>(work.tokens);
  auto above = by_tokens.lower_bound(tokens);
  if (above == by_tokens.end()) --above;
  double seconds = above->second;
  if (above != by_tokens.begin()) {
    const auto below = std::prev(above);
    seconds +=
        (above->second - below->second) / (above->first - below->first) * (tokens - above->first);
  }
  return seconds + draw_s * draws + decode_context_s * static_cast<double>(work.decode_context) +
         prefill_pair_s * static_cast<double>(work.prefill_pairs);
}

int64_t HardwareProfile::page_bytes() const {
  return block_tokens * (kv_bytes_per_token > 0 ? kv_bytes_per_token : window_bytes_per_token);
}

CacheShape HardwareProfile::shape() const {
  const auto pages = [page = page_bytes()](int64_t size_bytes) {
    return static_cast<int>((size_bytes + page - 1) / page);
  };
  return {.full_pages = pages(block_tokens * kv_bytes_per_token),
          .window_pages = pages(block_tokens * window_bytes_per_token),
          .window_tokens = static_cast<int>(window_tokens),
          .state_pages = pages(state_bytes)};
}

void SetCacheSizes(const KvLayout& kv, HardwareProfile& hardware) {
  const CacheShape shape = kv.shape();
  const int64_t token_bytes = kv.page_bytes() / kBlockTokens;
  hardware.kv_bytes_per_token = shape.full_pages * token_bytes;
  hardware.window_bytes_per_token = shape.window_pages * token_bytes;
  hardware.window_tokens = shape.window_tokens;
  hardware.state_bytes = shape.state_pages * kv.page_bytes();
  hardware.kv_bits = kv.type() == KvType::k8Bit ? 8 : 16;
  hardware.head_size = (shape.full_pages > 0 ? kv.full : kv.window).head_size;
}

StatusOr<HardwareProfile> ParseHardware(const std::string& yaml) {
  try {
    return FromDocument(YAML::Load(yaml));
  } catch (const YAML::Exception& error) {
    return InvalidArgument("line {}: {}", error.mark.line + 1, error.msg);
  }
}

StatusOr<HardwareProfile> LoadHardware(const std::string& name_or_path) {
  if (const std::optional<std::string> text = Shipped(name_or_path)) return ParseHardware(*text);
  const StatusOr<std::string> text = ReadFile(name_or_path);
  RETURN_IF_ERROR(
      WithContext(text.status(), fmt::format("the hardware is not {} or a file", kShippedNames)));
  StatusOr<HardwareProfile> hardware = ParseHardware(*text);
  RETURN_IF_ERROR(WithContext(hardware.status(), name_or_path));
  return hardware;
}

std::string FormatHardware(const HardwareProfile& hardware) {
  HardwareProfile copy = hardware;
  KeyList keys = MainKeys(copy);
  if (hardware.near_memory.kind != NearMemory::Kind::kNone) {
    std::ranges::copy(NearMemoryKeys(copy), std::back_inserter(keys));
  }
  std::erase_if(keys, [&](const auto& key) {
    return (key.first.starts_with("window-") && hardware.window_tokens == 0) ||
           (key.first == "state-bytes" && hardware.state_bytes == 0);
  });
  std::string yaml;
  for (const auto& [name, target] : keys) {
    yaml += name + ": " + std::visit([](auto* value) { return Format(*value); }, target) + "\n";
  }
  return yaml;
}

}  // namespace rekindle
