#include "tools/simulate/near_memory.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

namespace rekindle {
namespace {

constexpr double kValueBytes = 2;  // The size of a weight, a query, a score or a result.
constexpr double kProductsPerLayer = 4;

double AsDouble(int64_t value) { return static_cast<double>(value); }

}  // namespace

double GpusPerUnit(const HardwareProfile& hardware) {
  return hardware.near_memory.kind == NearMemory::Kind::kHost ? AsDouble(hardware.gpus_per_node)
                                                              : 1;
}

OffloadPlan NearMemoryPlanner::Plan(const Step& step) {
  if (hardware_.near_memory.kind == NearMemory::Kind::kNone) return {};
  StepWork work;
  std::vector<Layout> layouts(step.slices.size());
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Slice& slice = step.slices[i];
    work.Add(slice.position, std::ssize(slice.tokens));
    if (slice.position == 0) continue;
    const auto known = layouts_.find(SequenceEnd(
        slice.blocks[BlocksFor(slice.position, hardware_.block_tokens) - 1], slice.position));
    if (known != layouts_.end()) layouts[i] = known->second;
  }
  const double attention_s = hardware_.step.decode_context_s * AsDouble(work.decode_context) +
                             hardware_.step.prefill_pair_s * AsDouble(work.prefill_pairs);
  const auto layout_s = [&](const Attention& attention) {
    const int64_t rate = hardware_.near_memory.layout_rate;
    const int64_t tokens = attention.context - layouts[attention.slice].tokens;
    return rate == 0 ? 0
                     : AsDouble(tokens) * AsDouble(hardware_.kv_bytes_per_token) / AsDouble(rate);
  };

  // An answer's length is not known in advance. So its KV is converted to the unit's layout only
  // once the savings that were missed equal the cost of converting. That never costs more than
  // twice as much as the better choice would have.
  std::vector<Attention> candidates = Candidates(step);
  const OffloadPlan ideal = BestOffload(candidates, attention_s);
  const std::span wanted = std::span(candidates).first(ideal.attentions);
  double wanted_s = 0;
  for (const Attention& attention : wanted) wanted_s += attention.gpu_s();
  for (const Attention& attention : wanted) {
    layouts[attention.slice].forgone_s += ideal.saved_s * attention.gpu_s() / wanted_s;
  }
  std::erase_if(candidates, [&](const Attention& attention) {
    return layouts[attention.slice].forgone_s < layout_s(attention);
  });

  OffloadPlan offload = BestOffload(candidates, attention_s);
  for (const Attention& attention : std::span(candidates).first(offload.attentions)) {
    offload.saved_s -= layout_s(attention);
    layouts[attention.slice] = {.tokens = attention.context};
  }
  AddProducts(work.tokens, offload);

  layouts_.clear();
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Slice& slice = step.slices[i];
    const int end = slice.position + static_cast<int>(slice.tokens.size());
    layouts_[{slice.blocks[BlocksFor(end, hardware_.block_tokens) - 1], end}] = layouts[i];
  }
  return offload;
}

double NearMemoryPlanner::UnitSeconds(double bytes, double flops) const {
  const NearMemory& unit = hardware_.near_memory;
  return GpusPerUnit(hardware_) *
         std::max(bytes / AsDouble(unit.rate), flops / AsDouble(unit.flops));
}

double NearMemoryPlanner::GpuByteSeconds() const {
  return hardware_.step.decode_context_s / AsDouble(hardware_.kv_bytes_per_token);
}

std::vector<NearMemoryPlanner::Attention> NearMemoryPlanner::Candidates(const Step& step) const {
  const ModelSizes& model = hardware_.model;
  const double heads = AsDouble(model.layers) * AsDouble(model.query_heads);
  const double width = heads * AsDouble(hardware_.head_size);
  // For a unit in the GPU's memory, each byte that is exchanged is written once and read once.
  const double byte_s = is_host() ? 1 / AsDouble(hardware_.pcie_rate) : 2 * GpuByteSeconds();

  std::vector<Attention> candidates;
  for (int i = 0; i < std::ssize(step.slices); ++i) {
    const Slice& slice = step.slices[i];
    const double queries = AsDouble(std::ssize(slice.tokens));
    const Attention attention = {
        .slice = i,
        // Only full blocks are in the host tier.
        .context = slice.position - (is_host() ? slice.position % hardware_.block_tokens : 0),
        .gpu_token_s = queries == 1 ? hardware_.step.decode_context_s
                                    : queries * hardware_.step.prefill_pair_s,
        // Each key takes a multiplication and an addition, and so does each value.
        .unit_token_s = UnitSeconds(AsDouble(hardware_.kv_bytes_per_token), 4 * queries * width),
        .scores_token_s = is_host() ? 0 : 2 * queries * heads * kValueBytes * byte_s,
        .exchange_s = 2 * queries * width * kValueBytes * byte_s};
    // The host works in parallel with the GPU, so it helps even if it is slower.
    if (attention.gpu_s() > (is_host() ? 0 : attention.away_s())) candidates.push_back(attention);
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const Attention& attention) {
    return attention.gpu_s() / attention.away_s();
  });
  return candidates;
}

OffloadPlan NearMemoryPlanner::BestOffload(const std::vector<Attention>& candidates,
                                           double attention_s) const {
  const NearMemory& unit = hardware_.near_memory;
  const double token_bytes = AsDouble(hardware_.kv_bytes_per_token);
  // A unit in memory cannot compute the softmax, so scores and weighted sums take a call each.
  const int64_t calls_per_group = hardware_.model.layers * (is_host() ? 1 : 2);
  const auto padding_s = [&](double tokens) {
    const double tile_bytes = AsDouble(unit.tile) * AsDouble(calls_per_group);
    if (tile_bytes == 0) return 0.0;
    const double bytes = tokens * token_bytes;
    return UnitSeconds(std::ceil(bytes / tile_bytes) * tile_bytes - bytes, 0);
  };
  double room_tokens = AsDouble(hardware_.host_cache) / GpusPerUnit(hardware_) / token_bytes;

  OffloadPlan best;
  OffloadPlan sent;
  double moved_s = 0;    // The GPU's time for the work that the unit takes.
  double passing_s = 0;  // The time for the round trips, with the data that they carry.
  double group_tokens = 0;
  for (const Attention& attention : candidates) {
    if (sent.attentions == 0 || (unit.group > 0 && sent.attentions % unit.group == 0)) {
      sent.calls += calls_per_group;
      passing_s += AsDouble(calls_per_group) * unit.round_trip_s;
      group_tokens = 0;
    }
    passing_s += attention.exchange_s;
    double tokens = AsDouble(attention.context);
    if (is_host()) {
      // The host takes only as many tokens as let it finish together with the GPU.
      const double slack_s = attention_s - moved_s - passing_s - sent.unit_s;
      const double even = slack_s / (attention.gpu_token_s + attention.AwayTokenSeconds());
      tokens = std::floor(std::min({tokens, even, room_tokens}));
      if (tokens < 1) break;
      room_tokens -= tokens;
    }
    ++sent.attentions;
    moved_s += tokens * attention.gpu_token_s;
    passing_s += tokens * attention.scores_token_s;
    sent.unit_s += tokens * attention.unit_token_s + padding_s(group_tokens + tokens) -
                   padding_s(group_tokens);
    group_tokens += tokens;
    const double away_s = passing_s + sent.unit_s;
    sent.saved_s = is_host() ? std::min(moved_s, attention_s - away_s) : moved_s - away_s;
    if (sent.saved_s > best.saved_s) best = sent;
  }
  return best;
}

// The inputs and outputs of the products are a thousandth the size of the weights, so they are not
// counted.
void NearMemoryPlanner::AddProducts(int64_t tokens, OffloadPlan& offload) const {
  const NearMemory& unit = hardware_.near_memory;
  if (unit.weights == 0) return;
  const double bytes = AsDouble(unit.weights);
  const double share = bytes / AsDouble(hardware_.model.weight_bytes);
  // The rest of a step's fixed time goes to small kernels, which stay on the GPU.
  const double gpu_s =
      std::min(bytes * GpuByteSeconds(), share * hardware_.step.Seconds({.tokens = tokens}, 0));
  const double unit_s = UnitSeconds(bytes, 2 * AsDouble(tokens) * bytes / kValueBytes);
  const double calls = std::ceil(share * kProductsPerLayer * AsDouble(hardware_.model.layers));
  const double saved_s = gpu_s - unit_s - calls * unit.round_trip_s;
  if (saved_s <= 0) return;
  offload.saved_s += saved_s;
  offload.unit_s += unit_s;
  offload.calls += static_cast<int64_t>(calls);
  offload.products = true;
}

}  // namespace rekindle
