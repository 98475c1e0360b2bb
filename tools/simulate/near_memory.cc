#include "tools/simulate/near_memory.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

namespace rekindle {
namespace {

constexpr double kValueBytes = 2;  // Of a weight, a query, a score or a result.
constexpr double kProductsPerLayer = 4;

double Real(int64_t value) { return static_cast<double>(value); }

// The host's CPU is shared evenly by a node's GPUs.
double Sharers(const HardwareProfile& hardware) {
  return hardware.near_memory.kind == NearMemory::Kind::kHost ? Real(hardware.gpus_per_node) : 1;
}

}  // namespace

double OffloadPlan::Joules(const HardwareProfile& hardware, double plain_s) const {
  const NearMemory& unit = hardware.near_memory;
  const double waiting_s = unit.kind == NearMemory::Kind::kInMemory ? unit_s : 0;
  return Real(unit.gpu_watts) * (plain_s - saved_s - waiting_s) +
         Real(unit.gpu_waiting_watts) * waiting_s + Real(unit.watts) / Sharers(hardware) * unit_s;
}

OffloadPlan NearMemoryPlanner::Plan(const Step& step) {
  if (hardware_.near_memory.kind == NearMemory::Kind::kNone) return {};
  StepWork work;
  std::vector<Layout> layouts(step.slices.size());
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Slice& slice = step.slices[i];
    work.Add(slice.position, std::ssize(slice.tokens));
    if (slice.position == 0) continue;
    const auto known =
        layouts_.find(SequenceEnd(slice.blocks[BlocksFor(slice.position) - 1], slice.position));
    if (known != layouts_.end()) layouts[i] = known->second;
  }
  const double attention_s = hardware_.step.decode_context_s * Real(work.decode_context) +
                             hardware_.step.prefill_pair_s * Real(work.prefill_pairs);
  const auto layout_s = [&](const Attention& attention) {
    const int64_t rate = hardware_.near_memory.layout_rate;
    const int64_t tokens = attention.context - layouts[attention.slice].tokens;
    return rate == 0 ? 0 : Real(tokens) * Real(hardware_.kv_bytes_per_token) / Real(rate);
  };

  // Nobody knows how long an answer will be. So KV is laid out once doing without has cost as much
  // as the layout would, which is never worse than twice the better choice.
  std::vector<Attention> candidates = Candidates(step);
  const OffloadPlan ideal = Send(candidates, attention_s);
  const std::span wanted = std::span(candidates).first(ideal.attentions);
  double wanted_s = 0;
  for (const Attention& attention : wanted) wanted_s += attention.gpu_s();
  for (const Attention& attention : wanted) {
    layouts[attention.slice].forgone_s += ideal.saved_s * attention.gpu_s() / wanted_s;
  }
  std::erase_if(candidates, [&](const Attention& attention) {
    return layouts[attention.slice].forgone_s < layout_s(attention);
  });

  OffloadPlan offload = Send(candidates, attention_s);
  for (const Attention& attention : std::span(candidates).first(offload.attentions)) {
    offload.saved_s -= layout_s(attention);
    layouts[attention.slice] = {.tokens = attention.context};
  }
  AddProducts(work.tokens, offload);

  layouts_.clear();
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Slice& slice = step.slices[i];
    const int end = slice.position + static_cast<int>(slice.tokens.size());
    layouts_[{slice.blocks[BlocksFor(end) - 1], end}] = layouts[i];
  }
  return offload;
}

double NearMemoryPlanner::UnitSeconds(double bytes, double flops) const {
  const NearMemory& unit = hardware_.near_memory;
  return Sharers(hardware_) * std::max(bytes / Real(unit.rate), flops / Real(unit.flops));
}

double NearMemoryPlanner::GpuByteSeconds() const {
  return hardware_.step.decode_context_s / Real(hardware_.kv_bytes_per_token);
}

std::vector<NearMemoryPlanner::Attention> NearMemoryPlanner::Candidates(const Step& step) const {
  const ModelSizes& model = hardware_.model;
  const double heads = Real(model.layers) * Real(model.query_heads);
  const double width = heads * Real(hardware_.head_size);
  // In the GPU's memory, whatever changes hands is written by one side and read by the other.
  const double byte_s = is_host() ? 1 / Real(hardware_.pcie_rate) : 2 * GpuByteSeconds();

  std::vector<Attention> candidates;
  for (int i = 0; i < std::ssize(step.slices); ++i) {
    const Slice& slice = step.slices[i];
    const double queries = Real(std::ssize(slice.tokens));
    const Attention attention = {
        .slice = i,
        // Only full blocks are in the host tier.
        .context = slice.position - (is_host() ? slice.position % kBlockTokens : 0),
        .gpu_token_s = queries == 1 ? hardware_.step.decode_context_s
                                    : queries * hardware_.step.prefill_pair_s,
        // A multiplication and an addition with each key, and again with each value.
        .unit_token_s = UnitSeconds(Real(hardware_.kv_bytes_per_token), 4 * queries * width),
        .scores_token_s = is_host() ? 0 : 2 * queries * heads * kValueBytes * byte_s,
        .exchange_s = 2 * queries * width * kValueBytes * byte_s};
    // The host works beside the GPU, so it helps even where it is the slower.
    if (attention.gpu_s() > (is_host() ? 0 : attention.away_s())) candidates.push_back(attention);
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const Attention& attention) {
    return attention.gpu_s() / attention.away_s();
  });
  return candidates;
}

OffloadPlan NearMemoryPlanner::Send(const std::vector<Attention>& candidates,
                                    double attention_s) const {
  const NearMemory& unit = hardware_.near_memory;
  const double token_bytes = Real(hardware_.kv_bytes_per_token);
  // Memory has no exponential: its scores and its weighted sums are a call each.
  const int64_t calls_per_group = hardware_.model.layers * (is_host() ? 1 : 2);
  const auto padding_s = [&](double tokens) {
    const double tile_bytes = Real(unit.tile) * Real(calls_per_group);
    if (tile_bytes == 0) return 0.0;
    const double bytes = tokens * token_bytes;
    return UnitSeconds(std::ceil(bytes / tile_bytes) * tile_bytes - bytes, 0);
  };
  double room_tokens = Real(hardware_.host_cache) / Sharers(hardware_) / token_bytes;

  OffloadPlan best;
  OffloadPlan sent;
  double moved_s = 0;    // What the GPU is spared.
  double passing_s = 0;  // Round trips, and what they carry.
  double group_tokens = 0;
  for (const Attention& attention : candidates) {
    if (sent.attentions == 0 || (unit.group > 0 && sent.attentions % unit.group == 0)) {
      sent.calls += calls_per_group;
      passing_s += Real(calls_per_group) * unit.round_trip_s;
      group_tokens = 0;
    }
    passing_s += attention.exchange_s;
    double tokens = Real(attention.context);
    if (is_host()) {
      // It takes only as much as lets both sides end together.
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

// Their inputs and outputs are a thousandth of the weights, and are not counted.
void NearMemoryPlanner::AddProducts(int64_t tokens, OffloadPlan& offload) const {
  const NearMemory& unit = hardware_.near_memory;
  if (unit.weights == 0) return;
  const double bytes = Real(unit.weights);
  const double share = bytes / Real(hardware_.model.weight_bytes);
  // The rest of a step's fixed time is small kernels, which stay.
  const double gpu_s =
      std::min(bytes * GpuByteSeconds(), share * hardware_.step.Seconds({.tokens = tokens}, 0));
  const double unit_s = UnitSeconds(bytes, 2 * Real(tokens) * bytes / kValueBytes);
  const double calls = std::ceil(share * kProductsPerLayer * Real(hardware_.model.layers));
  const double saved_s = gpu_s - unit_s - calls * unit.round_trip_s;
  if (saved_s <= 0) return;
  offload.saved_s += saved_s;
  offload.unit_s += unit_s;
  offload.calls += static_cast<int64_t>(calls);
  offload.products = true;
}

}  // namespace rekindle
