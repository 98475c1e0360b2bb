#include "tools/simulate/routing_policies.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"

namespace rekindle {
namespace {

using Keys = std::span<const BlockKey>;
using Candidates = std::span<const Candidate>;

// Every router is given the blocks before an engine's resume point, and so is spared the false hits
// of KV that has no checkpoint.
int Held(const Candidate& candidate, Tier tier) { return candidate.demand.held_blocks[tier]; }

int HeldOnNode(const Candidate& candidate) {
  return Held(candidate, Tier::kDevice) + Held(candidate, Tier::kHost) +
         Held(candidate, Tier::kNvme);
}

double Fraction(double blocks, Keys keys) {
  return keys.empty() ? 0 : blocks / static_cast<double>(keys.size());
}

size_t LeadingKeys(Keys keys, const auto& set) {
  return std::ranges::find_if(keys, [&](const BlockKey& key) { return !set.contains(key); }) -
         keys.begin();
}

// Hands out the values of `--policy-setting`, and remembers which names the policies asked for.
class PolicySettings {
 public:
  explicit PolicySettings(const SimulatedDeployment& deployment)
      : given_(deployment.policy_settings) {}

  double Take(const std::string& name, double fallback) {
    known_.insert(name);
    return given_.contains(name) ? given_.at(name) : fallback;
  }

  Status CheckAllTaken() const {
    for (const auto& [name, value] : given_) {
      if (known_.contains(name)) continue;
      return InvalidArgument("no policy chosen has a setting \"{}\"; they have {}", name,
                             known_.empty() ? "none" : absl::StrJoin(known_, ", "));
    }
    return OkStatus();
  }

 private:
  const std::map<std::string, double>& given_;
  std::set<std::string> known_;
};

class Rekindle final : public RoutingPolicy {
 public:
  bool CountsRemoteTiers() const override { return real_.CountsRemoteTiers(); }
  size_t Choose(Keys keys, Candidates candidates, uint64_t chance) override {
    return real_.Choose(keys, candidates, chance);
  }

 private:
  LeastCostPolicy real_;
};

class RoundRobin final : public RoutingPolicy {
 public:
  size_t Choose(Keys /*keys*/, Candidates candidates, uint64_t /*chance*/) override {
    return next_++ % candidates.size();
  }

 private:
  size_t next_ = 0;
};

// The base of the policies that keep their own count of the requests in flight on each engine.
class ProxyPolicy : public RoutingPolicy {
 public:
  explicit ProxyPolicy(SimulationContext& context) : context_(context) {}

  size_t Choose(Keys keys, Candidates candidates, uint64_t /*chance*/) final {
    const size_t chosen = Pick(keys, candidates);
    last_ = {&ViewOf(candidates[chosen]), UncachedTokens(candidates[chosen]), {}};
    if (tracks_blocks_) last_.keys.assign(keys.begin(), keys.end());
    return chosen;
  }

  std::optional<Fetch> OnPlaced(uint64_t request) final {
    ++last_.view->requests;
    last_.view->prefill_tokens += last_.prefill_tokens;
    for (const BlockKey& key : last_.keys) ++last_.view->active_blocks[key];
    in_flight_[request] = std::move(last_);
    return std::exchange(fetch_, std::nullopt);
  }

  void OnFirstToken(uint64_t request) final {
    InFlight& placed = in_flight_.at(request);
    placed.view->prefill_tokens -= std::exchange(placed.prefill_tokens, 0);
  }

  void OnEnd(uint64_t request) final {
    const InFlight placed = std::move(in_flight_.extract(request).mapped());
    --placed.view->requests;
    placed.view->prefill_tokens -= placed.prefill_tokens;
    for (const BlockKey& key : placed.keys) {
      if (--placed.view->active_blocks[key] == 0) placed.view->active_blocks.erase(key);
    }
  }

 protected:
  struct View {
    int requests = 0;
    double prefill_tokens = 0;
    absl::flat_hash_map<BlockKey, int> active_blocks;  // It is kept only if `tracks_blocks_`.
  };

  virtual size_t Pick(Keys keys, Candidates candidates) = 0;
  virtual int UncachedTokens(const Candidate& candidate) const {
    return candidate.demand.tokens - Held(candidate, Tier::kDevice) * block_tokens();
  }

  View& ViewOf(const Candidate& candidate) { return views_[candidate.address]; }

  int block_tokens() const { return context_.hardware.block_tokens; }

  // Returns the index of the candidate with the lowest score. Ties are broken at random.
  size_t Lowest(Candidates candidates, absl::FunctionRef<double(const Candidate&)> score) {
    size_t best = 0;
    double lowest = std::numeric_limits<double>::infinity();
    int ties = 0;
    for (size_t i = 0; i < candidates.size(); ++i) {
      const double value = score(candidates[i]);
      if (value > lowest) continue;
      ties = value < lowest ? 1 : ties + 1;
      lowest = value;
      if (context_.Random() * ties < 1) best = i;
    }
    return best;
  }

  SimulationContext& context_;
  bool tracks_blocks_ = false;
  std::optional<Fetch> fetch_;

 private:
  struct InFlight {
    View* view = nullptr;
    int prefill_tokens = 0;
    std::vector<BlockKey> keys;
  };

  std::map<EngineAddress, View> views_;
  InFlight last_;
  absl::flat_hash_map<uint64_t, InFlight> in_flight_;
};

class Dynamo final : public ProxyPolicy {
 public:
  Dynamo(SimulationContext& context, PolicySettings& settings, SimulatedVolume& volume)
      : ProxyPolicy(context),
        volume_(volume),
        prefill_weight_(settings.Take("prefill-weight", 1)),
        host_(settings.Take("host-credit", 0.75)),
        disk_(settings.Take("disk-credit", 0.25)),
        shared_credit_(settings.Take("shared-credit", 0.5)) {
    tracks_blocks_ = true;
  }

 private:
  size_t Pick(Keys keys, Candidates candidates) override {
    const int in_shared = SharedResumePoint(keys);
    return Lowest(candidates, [&](const Candidate& candidate) {
      const View& view = ViewOf(candidate);
      const double credit = Held(candidate, Tier::kDevice) + host_ * Held(candidate, Tier::kHost) +
                            disk_ * Held(candidate, Tier::kNvme) +
                            shared_credit_ * std::max(0, in_shared - HeldOnNode(candidate));
      const double prefill = (view.prefill_tokens + candidate.demand.tokens) / block_tokens();
      const size_t active =
          view.active_blocks.size() + keys.size() - LeadingKeys(keys, view.active_blocks);
      return prefill_weight_ * std::max(0.0, prefill - credit) + static_cast<double>(active);
    });
  }

  // Dynamo's router is told exactly what the shared volume holds.
  int SharedResumePoint(Keys keys) {
    const CacheShape& shape = context_.shape;
    const auto holds = [&](GroupBlock part) {
      for (int page = 0; page < shape.pages(part.group); ++page) {
        const BlockKey key = PageKey(shape, part, keys[part.block], page, block_tokens());
        if (volume_.Find(key, context_.clock.now()) == nullptr) return false;
      }
      return true;
    };
    int run = 0;
    while (run < std::ssize(keys) && holds({CacheGroup::kFull, run})) ++run;
    return ResumePoint(shape, run, holds, block_tokens());
  }

  SimulatedVolume& volume_;
  const double prefill_weight_, host_, disk_, shared_credit_;
};

class LlmD final : public ProxyPolicy {
 public:
  LlmD(SimulationContext& context, PolicySettings& settings)
      : ProxyPolicy(context),
        prefix_(settings.Take("prefix-weight", 3)),
        queue_(settings.Take("queue-weight", 2)),
        memory_(settings.Take("kv-weight", 2)),
        host_(settings.Take("host-credit", 0.8)),
        disk_(settings.Take("disk-credit", 0)) {}

 private:
  size_t Pick(Keys keys, Candidates candidates) override {
    const auto queue = [](const Candidate& candidate) { return candidate.reported->waiting; };
    const auto extremes = std::ranges::minmax_element(candidates, {}, queue);
    const double longest = queue(*extremes.max);
    const double spread = longest - queue(*extremes.min);
    return Lowest(candidates, [&](const Candidate& candidate) {
      const double matched = Held(candidate, Tier::kDevice) + host_ * Held(candidate, Tier::kHost) +
                             disk_ * Held(candidate, Tier::kNvme);
      const double usage = 1.0 * candidate.reported->pinned_blocks / candidate.reported->blocks;
      return -(prefix_ * Fraction(matched, keys) +
               queue_ * (spread == 0 ? 1 : (longest - queue(candidate)) / spread) +
               memory_ * (1 - usage));
    });
  }

  const double prefix_, queue_, memory_, host_, disk_;
};

class LlmDSticky final : public ProxyPolicy {
 public:
  LlmDSticky(SimulationContext& context, PolicySettings& settings)
      : ProxyPolicy(context),
        threshold_(settings.Take("match-threshold", 0.8)),
        penalty_s_(settings.Take("max-penalty", absl::ToDoubleSeconds(context.hardware.slo_ttft))),
        host_(settings.Take("host-credit", 0.8)) {
    const int tokens = context.deployment.max_batch_tokens;
    const StepWork work = StepWork().Add(0, tokens, context.window);
    peak_tokens_per_s_ = tokens / context.hardware.step.Seconds(work, 1);
  }

 private:
  double Matched(const Candidate& candidate) const {
    return Held(candidate, Tier::kDevice) + host_ * Held(candidate, Tier::kHost);
  }
  int UncachedTokens(const Candidate& candidate) const override {
    return candidate.demand.tokens - static_cast<int>(Matched(candidate) * block_tokens());
  }

  size_t Pick(Keys keys, Candidates candidates) override {
    constexpr double kNever = std::numeric_limits<double>::infinity();
    const auto sticky = [&](const Candidate& candidate) {
      return Fraction(Matched(candidate), keys) >= threshold_;
    };
    double sticky_wait_s = kNever;
    double other_wait_s = kNever;
    for (const Candidate& candidate : candidates) {
      double& best = sticky(candidate) ? sticky_wait_s : other_wait_s;
      best = std::min(best, ViewOf(candidate).prefill_tokens / peak_tokens_per_s_);
    }
    const bool sticks = sticky_wait_s < kNever && sticky_wait_s <= other_wait_s + penalty_s_;
    return Lowest(candidates, [&](const Candidate& candidate) {
      if (sticks && !sticky(candidate)) return kNever;
      return ViewOf(candidate).prefill_tokens + UncachedTokens(candidate);
    });
  }

  const double threshold_, penalty_s_, host_;
  double peak_tokens_per_s_ = 0;
};

class Sglang final : public ProxyPolicy {
 public:
  Sglang(SimulationContext& context, PolicySettings& settings)
      : ProxyPolicy(context),
        absolute_(settings.Take("balance-abs", 64)),
        relative_(settings.Take("balance-rel", 1.5)),
        threshold_(settings.Take("match-threshold", 0.3)) {}

 private:
  size_t Pick(Keys keys, Candidates candidates) override {
    const auto load = [this](const Candidate& candidate) {
      return 1.0 * ViewOf(candidate).requests;
    };
    const auto match = [&](const Candidate& candidate) {
      return Fraction(static_cast<double>(LeadingKeys(keys, routed_[candidate.address])), keys);
    };
    const auto extremes = std::ranges::minmax_element(candidates, {}, load);
    const double least = load(*extremes.min);
    const double most = load(*extremes.max);
    const bool balanced = most - least <= absolute_ || most <= relative_ * least;
    size_t chosen =
        Lowest(candidates, [&](const Candidate& candidate) { return -match(candidate); });
    if (!balanced || match(candidates[chosen]) <= threshold_) chosen = Lowest(candidates, load);
    routed_[candidates[chosen].address].insert(keys.begin(), keys.end());
    return chosen;
  }

  const double absolute_, relative_, threshold_;
  std::map<EngineAddress, absl::flat_hash_set<BlockKey>> routed_;
};

class Mooncake final : public ProxyPolicy {
 public:
  Mooncake(SimulationContext& context, PolicySettings& settings)
      : ProxyPolicy(context), ratio_(settings.Take("fetch-ratio", 1.2)) {}

 private:
  size_t Pick(Keys /*keys*/, Candidates candidates) override {
    const Candidate& holder = *std::ranges::max_element(candidates, {}, HeldOnNode);
    const int longest = HeldOnNode(holder);
    const bool peers_can_give = context_.hardware.host_cache + context_.hardware.nvme_cache > 0;
    const double block_s =
        1e-9 * static_cast<double>(context_.BlockTime(context_.hardware.network_rate));
    int checkpoint_pages = 0;
    for (const int pages : holder.demand.checkpoint_pages.values) checkpoint_pages += pages;
    const auto fetches = [&](const Candidate& candidate) {
      return peers_can_give && block_s > 0 && candidate.address.agent != holder.address.agent &&
             longest > ratio_ * HeldOnNode(candidate);
    };
    const size_t chosen = Lowest(candidates, [&](const Candidate& candidate) {
      const double queue_s = candidate.load->backlog_s;
      const double local_s = candidate.cost.transfer_s;
      if (!fetches(candidate)) return queue_s + local_s + candidate.cost.compute_s;
      const int tokens = candidate.demand.tokens;
      const int position = std::min(longest * block_tokens(), tokens - 1);
      const int pages =
          (longest - HeldOnNode(candidate)) * context_.shape.full_pages + checkpoint_pages;
      return queue_s + local_s + pages * block_s +
             candidate.load->step_time.SliceSeconds(position, tokens - position);
    });
    if (fetches(candidates[chosen])) fetch_ = Fetch{holder.address.agent, longest};
    return chosen;
  }

  const double ratio_;
};

StatusOr<std::unique_ptr<RoutingPolicy>> CreatePolicy(const std::string& name,
                                                      SimulationContext& context,
                                                      SimulatedVolume& volume,
                                                      PolicySettings& settings) {
  if (name == "rekindle") return std::make_unique<Rekindle>();
  if (name == "round-robin") return std::make_unique<RoundRobin>();
  if (name == "dynamo") return std::make_unique<Dynamo>(context, settings, volume);
  if (name == "llm-d") return std::make_unique<LlmD>(context, settings);
  if (name == "llm-d-sticky") return std::make_unique<LlmDSticky>(context, settings);
  if (name == "sglang") return std::make_unique<Sglang>(context, settings);
  if (name == "mooncake") return std::make_unique<Mooncake>(context, settings);
  return InvalidArgument("there is no policy \"{}\"", name);
}

}  // namespace

const std::vector<std::string>& PolicyNames() {
  static const std::vector<std::string> names = {"rekindle",     "round-robin", "dynamo",  "llm-d",
                                                 "llm-d-sticky", "sglang",      "mooncake"};
  return names;
}

StatusOr<std::unique_ptr<RoutingPolicy>> NewRoutingPolicy(SimulationContext& context,
                                                          SimulatedVolume& volume) {
  PolicySettings settings(context.deployment);
  return CreatePolicy(context.deployment.policy, context, volume, settings);
}

Status CheckPolicySettings(const SimulatedDeployment& deployment,
                           std::span<const std::string> policies) {
  SimulationContext context(deployment, 0);
  SimulatedVolume volume;
  PolicySettings settings(deployment);
  for (const std::string& name : policies) {
    RETURN_IF_ERROR(CreatePolicy(name, context, volume, settings).status());
  }
  return settings.CheckAllTaken();
}

}  // namespace rekindle
