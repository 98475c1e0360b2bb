#include "agent/cache/prefetch/prefetch_predictor.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <utility>

namespace rekindle {
namespace {

// How long a candidate waits for its request. For kRhythm, the chain's usual interval decides that
// instead.
constexpr absl::Duration kCandidateLifetime = absl::Seconds(30);
constexpr absl::Duration kToolCallLifetime = absl::Seconds(60);
// A chain's rhythm is steady while the intervals between its requests differ from their mean, on
// average, by less than this share of the mean.
constexpr double kSteadySpread = 0.2;
// Prompts count as similar from this cosine on. Unrelated embeddings of 64 dimensions have cosines
// of about plus or minus 1/8.
constexpr float kMinCosine = 0.3F;
constexpr size_t kNeighbours = 2;

float CosineAbout(const PromptEmbedding& centre, const PromptEmbedding& a,
                  const PromptEmbedding& b) {
  float ab = 0;
  float aa = 0;
  float bb = 0;
  for (size_t i = 0; i < centre.size(); ++i) {
    ab += (a[i] - centre[i]) * (b[i] - centre[i]);
    aa += (a[i] - centre[i]) * (a[i] - centre[i]);
    bb += (b[i] - centre[i]) * (b[i] - centre[i]);
  }
  return ab > 0 ? ab / std::sqrt(aa) / std::sqrt(bb) : 0;
}

}  // namespace

void PrefetchPredictor::OnPrefixUse(const PrefixUse& use, const ReuseUpdate& update,
                                    absl::Duration block_time, absl::Time now) {
  if (enabled_.empty()) return;
  const absl::Time arrival = now - use.took;
  const bool returns = chains_.contains(update.previous);
  Chain chain = returns ? Take(update.previous) : Chain();
  ChoosePages(chain, use);
  if (!returns) {
    chain.id = update.use;
    chain.owner = std::to_string(use.tenant.size()) + ":" + use.tenant + use.salt;
  } else if (enabled_.contains(PrefetchSource::kRhythm)) {
    PredictByRhythm(chain, update.use, arrival, block_time);
  }
  chain.arrival = arrival;
  chain.ended = now;
  chain.embedding = use.embedding;
  if (enabled_.contains(PrefetchSource::kToolCall) && use.ending == RequestEnding::kToolCall &&
      use.prompt_blocks > 0 && !chain.keys->empty()) {
    chain.tool_key = shape_.is_plain() ? use.keys[use.prompt_blocks - 1] : chain.keys->back();
    awaiting_tools_[*chain.tool_key] = update.use;
  }
  if (enabled_.contains(PrefetchSource::kFollows)) PredictFollower(chain, use.session, now);
  if (enabled_.contains(PrefetchSource::kSimilar) && use.embedding) {
    PredictSimilar(chain, *use.embedding, now);
  }

  keys_ += chain.keys->size();
  last_uses_[chain.id] = update.use;
  chains_.emplace(update.use, std::move(chain));
  while (chains_.size() > kMaxChains || keys_ > kMaxKeys) Take(chains_.begin()->first);
}

// A conversation that repeats its answers resumes from its latest checkpoint. One whose template
// rewrites them resumes from the prompt's, as does a repeated prompt, and a document with a new
// question from a fork. So the next request is expected to pass over as many of the last
// checkpoints as this one did.
void PrefetchPredictor::ChoosePages(Chain& chain, const PrefixUse& use) const {
  if (shape_.is_plain()) {
    chain.keys = std::make_shared<const std::vector<BlockKey>>(use.keys);
    return;
  }
  const int64_t prompt_blocks = std::min<int64_t>(use.prompt_blocks, std::ssize(use.keys));
  const int64_t passed_over = std::ranges::count_if(chain.checkpoints, [&](const auto& checkpoint) {
    const auto& [point, key] = checkpoint;
    return point > prompt_blocks || use.keys[point - 1] != key;
  });
  chain.checkpoints.clear();
  for (const int point : use.checkpoints) {
    if (point > 0) chain.checkpoints.emplace_back(point, use.keys[point - 1]);
  }
  std::vector<BlockKey> pages;
  if (!chain.checkpoints.empty()) {
    const int64_t index = std::max<int64_t>(0, std::ssize(chain.checkpoints) - 1 - passed_over);
    const int point = chain.checkpoints[index].first;
    const auto run = std::span(use.keys).first(point);
    for (const ChainPage& page : ChainPages(shape_, run, {&point, 1}, block_tokens_)) {
      pages.push_back(page.key);
    }
  }
  chain.keys = std::make_shared<const std::vector<BlockKey>>(std::move(pages));
}

PrefetchPredictor::Chain PrefetchPredictor::Take(int64_t use_id) {
  Chain chain = std::move(chains_.extract(use_id).mapped());
  keys_ -= chain.keys->size();
  last_uses_.erase(chain.id);
  if (const auto due = std::exchange(chain.due, std::nullopt)) rhythms_.erase({*due, use_id});
  if (const auto key = std::exchange(chain.tool_key, std::nullopt)) awaiting_tools_.erase(*key);
  return chain;
}

PrefetchPredictor::Chain* PrefetchPredictor::Find(int64_t id) {
  const auto use_id = last_uses_.find(id);
  return use_id == last_uses_.end() ? nullptr : &chains_.at(use_id->second);
}

void PrefetchPredictor::PredictByRhythm(Chain& chain, int64_t use_id, absl::Time arrival,
                                        absl::Duration block_time) {
  const double gap_s = absl::ToDoubleSeconds(arrival - chain.arrival);
  if (++chain.gaps > 1) {
    chain.spread_s +=
        (std::abs(gap_s - chain.gap_s) - chain.spread_s) / std::min(chain.gaps - 1, 4);
  }
  chain.gap_s += (gap_s - chain.gap_s) / std::min(chain.gaps, 4);
  if (chain.gaps < 2 || chain.spread_s >= kSteadySpread * chain.gap_s) return;
  // Fetching starts early by twice the time that the chain needs on the link, because other
  // candidates may want the link too.
  chain.due = arrival + absl::Seconds(chain.gap_s - 1.5 * chain.spread_s) -
              2 * std::ssize(*chain.keys) * block_time;
  rhythms_.emplace(*chain.due, use_id);
}

// A tool's result usually comes within seconds, while the device still holds the chain. So the
// chain becomes a candidate only once the device begins to evict it.
void PrefetchPredictor::OnLeftDevice(const BlockKey& key, absl::Time now) {
  if (awaiting_tools_.empty()) return;
  const auto awaiting = awaiting_tools_.extract(key);
  if (awaiting.empty()) return;
  const Chain& chain = chains_.at(awaiting.mapped());
  const absl::Time until = chain.ended + kToolCallLifetime;
  if (now < until)
    candidates_.push_back({PrefetchSource::kToolCall, chain.keys, until, chain.ended});
}

void PrefetchPredictor::PredictFollower(const Chain& chain, const std::string& session,
                                        absl::Time now) {
  if (last_chains_.size() >= 2 * kMaxChains) last_chains_.clear();
  int64_t& last = last_chains_[std::hash<std::string>()(chain.owner + "\n" + session)];
  Chain* before = Find(std::exchange(last, chain.id));
  if (before != nullptr && before->owner == chain.owner) {
    // This is a running majority vote. The lead is capped, so that a new habit soon overturns it.
    if (before->follower_lead == 0) before->follower = chain.id;
    before->follower_lead =
        std::min(before->follower_lead + (before->follower == chain.id ? 1 : -1), 4);
  }
  if (const Chain* next = Find(chain.follower); next != nullptr && chain.follower_lead > 0) {
    candidates_.push_back(
        {PrefetchSource::kFollows, next->keys, now + kCandidateLifetime, next->ended});
  }
}

// Every text is mostly common words, so all embeddings point roughly the same way. Angles are
// therefore measured from the mean embedding of the owner's chains.
void PrefetchPredictor::PredictSimilar(const Chain& chain, const PromptEmbedding& embedding,
                                       absl::Time now) {
  struct Other {
    const PromptEmbedding* embedding;
    const Chain* chain;
    float cosine = 0;
  };
  std::vector<Other> others;
  PromptEmbedding centre = embedding;
  for (const auto& [use_id, other] : chains_) {
    if (!other.embedding || other.owner != chain.owner) continue;
    others.push_back({&*other.embedding, &other});
    for (size_t i = 0; i < centre.size(); ++i) centre[i] += (*other.embedding)[i];
  }
  for (float& value : centre) value /= static_cast<float>(others.size() + 1);
  for (Other& other : others) other.cosine = CosineAbout(centre, embedding, *other.embedding);
  std::erase_if(others, [](const Other& other) { return !(other.cosine >= kMinCosine); });
  std::ranges::stable_sort(others, std::greater(), &Other::cosine);
  for (const Other& other : std::span(others).first(std::min(others.size(), kNeighbours))) {
    candidates_.push_back({PrefetchSource::kSimilar, other.chain->keys, now + kCandidateLifetime,
                           other.chain->ended});
  }
}

absl::Time PrefetchPredictor::next_due() const {
  if (!candidates_.empty()) return absl::InfinitePast();
  return rhythms_.empty() ? absl::InfiniteFuture() : rhythms_.begin()->first;
}

std::vector<PrefetchCandidate> PrefetchPredictor::TakeCandidates(absl::Time now) {
  for (; !rhythms_.empty() && rhythms_.begin()->first <= now; rhythms_.erase(rhythms_.begin())) {
    const Chain& chain = chains_.at(rhythms_.begin()->second);
    const absl::Duration latest = absl::Seconds(chain.gap_s * (1 + kSteadySpread) + 2);
    candidates_.push_back(
        {PrefetchSource::kRhythm, chain.keys, chain.arrival + latest, chain.ended});
  }
  return std::exchange(candidates_, {});
}

}  // namespace rekindle
