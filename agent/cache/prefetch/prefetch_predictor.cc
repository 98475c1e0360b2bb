#include "agent/cache/prefetch/prefetch_predictor.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace rekindle {
namespace {

// How long a guess stands, if its source gives no time.
constexpr absl::Duration kPatience = absl::Seconds(30);
constexpr absl::Duration kToolPatience = absl::Seconds(60);
// A rhythm is steady while its gaps stray from their mean by at most this share of it.
constexpr double kSteadySpread = 0.2;
// Unrelated directions in 64 dimensions have cosines of about 1/8 either way.
constexpr float kLeastCosine = 0.3F;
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

void PrefetchPredictor::OnPrefixUse(const PrefixUse& visit, const ReuseUpdate& lesson,
                                    absl::Duration block_time, absl::Time now) {
  if (enabled_.empty()) return;
  const absl::Time arrival = now - visit.took;
  const bool returns = chains_.contains(lesson.previous);
  Chain chain = returns ? Take(lesson.previous) : Chain();
  chain.keys = std::make_shared<const std::vector<BlockKey>>(visit.keys);
  if (!returns) {
    chain.id = lesson.visit;
    chain.owner = std::to_string(visit.tenant.size()) + ":" + visit.tenant + visit.salt;
  } else if (enabled_.contains(PrefetchSource::kRhythm)) {
    ExpectByRhythm(chain, lesson.visit, arrival, block_time);
  }
  chain.arrival = arrival;
  chain.ended = now;
  chain.embedding = visit.embedding;
  if (enabled_.contains(PrefetchSource::kToolCall) && visit.ending == RequestEnding::kToolCall &&
      visit.prompt_blocks > 0) {
    chain.tool_key = visit.keys[visit.prompt_blocks - 1];
    awaiting_tools_[*chain.tool_key] = lesson.visit;
  }
  if (enabled_.contains(PrefetchSource::kFollows)) GuessFollower(chain, visit.session, now);
  if (enabled_.contains(PrefetchSource::kSimilar) && visit.embedding) {
    GuessSimilar(chain, *visit.embedding, now);
  }

  keys_ += chain.keys->size();
  last_visits_[chain.id] = lesson.visit;
  chains_.emplace(lesson.visit, std::move(chain));
  while (chains_.size() > kMostChains || keys_ > kMostKeys) Take(chains_.begin()->first);
}

PrefetchPredictor::Chain PrefetchPredictor::Take(int64_t visit) {
  Chain chain = std::move(chains_.extract(visit).mapped());
  keys_ -= chain.keys->size();
  last_visits_.erase(chain.id);
  if (const auto due = std::exchange(chain.due, std::nullopt)) rhythms_.erase({*due, visit});
  if (const auto key = std::exchange(chain.tool_key, std::nullopt)) awaiting_tools_.erase(*key);
  return chain;
}

PrefetchPredictor::Chain* PrefetchPredictor::Find(int64_t id) {
  const auto visit = last_visits_.find(id);
  return visit == last_visits_.end() ? nullptr : &chains_.at(visit->second);
}

void PrefetchPredictor::ExpectByRhythm(Chain& chain, int64_t visit, absl::Time arrival,
                                       absl::Duration block_time) {
  const double gap_s = absl::ToDoubleSeconds(arrival - chain.arrival);
  if (++chain.gaps > 1) {
    chain.spread_s +=
        (std::abs(gap_s - chain.gap_s) - chain.spread_s) / std::min(chain.gaps - 1, 4);
  }
  chain.gap_s += (gap_s - chain.gap_s) / std::min(chain.gaps, 4);
  if (chain.gaps < 2 || chain.spread_s >= kSteadySpread * chain.gap_s) return;
  // Twice its own time on the link, which other guesses may want too.
  chain.due = arrival + absl::Seconds(chain.gap_s - 1.5 * chain.spread_s) -
              2 * std::ssize(*chain.keys) * block_time;
  rhythms_.emplace(*chain.due, visit);
}

// A tool's result comes within seconds, mostly while the device still has the chain.
void PrefetchPredictor::OnLeftDevice(const BlockKey& key, absl::Time now) {
  if (awaiting_tools_.empty()) return;
  const auto awaiting = awaiting_tools_.extract(key);
  if (awaiting.empty()) return;
  const Chain& chain = chains_.at(awaiting.mapped());
  const absl::Time until = chain.ended + kToolPatience;
  if (now < until) guesses_.push_back({PrefetchSource::kToolCall, chain.keys, until, chain.ended});
}

void PrefetchPredictor::GuessFollower(const Chain& chain, const std::string& session,
                                      absl::Time now) {
  if (last_chains_.size() >= 2 * kMostChains) last_chains_.clear();
  int64_t& last = last_chains_[std::hash<std::string>()(chain.owner + "\n" + session)];
  Chain* before = Find(std::exchange(last, chain.id));
  if (before != nullptr && before->owner == chain.owner) {
    // A majority vote, which a change of habit overturns soon.
    if (before->follower_lead == 0) before->follower = chain.id;
    before->follower_lead =
        std::min(before->follower_lead + (before->follower == chain.id ? 1 : -1), 4);
  }
  if (const Chain* next = Find(chain.follower); next != nullptr && chain.follower_lead > 0) {
    guesses_.push_back({PrefetchSource::kFollows, next->keys, now + kPatience, next->ended});
  }
}

// Every text is mostly common words, so angles are taken about the mean of the owner's chains.
void PrefetchPredictor::GuessSimilar(const Chain& chain, const PromptEmbedding& embedding,
                                     absl::Time now) {
  struct Other {
    const PromptEmbedding* embedding;
    const Chain* chain;
    float cosine = 0;
  };
  std::vector<Other> others;
  PromptEmbedding centre = embedding;
  for (const auto& [visit, other] : chains_) {
    if (!other.embedding || other.owner != chain.owner) continue;
    others.push_back({&*other.embedding, &other});
    for (size_t i = 0; i < centre.size(); ++i) centre[i] += (*other.embedding)[i];
  }
  for (float& value : centre) value /= static_cast<float>(others.size() + 1);
  for (Other& other : others) other.cosine = CosineAbout(centre, embedding, *other.embedding);
  std::erase_if(others, [](const Other& other) { return !(other.cosine >= kLeastCosine); });
  std::ranges::stable_sort(others, std::greater(), &Other::cosine);
  for (const Other& other : std::span(others).first(std::min(others.size(), kNeighbours))) {
    guesses_.push_back(
        {PrefetchSource::kSimilar, other.chain->keys, now + kPatience, other.chain->ended});
  }
}

absl::Time PrefetchPredictor::next_due() const {
  if (!guesses_.empty()) return absl::InfinitePast();
  return rhythms_.empty() ? absl::InfiniteFuture() : rhythms_.begin()->first;
}

std::vector<PrefetchCandidate> PrefetchPredictor::TakeGuesses(absl::Time now) {
  for (; !rhythms_.empty() && rhythms_.begin()->first <= now; rhythms_.erase(rhythms_.begin())) {
    const Chain& chain = chains_.at(rhythms_.begin()->second);
    const absl::Duration latest = absl::Seconds(chain.gap_s * (1 + kSteadySpread) + 2);
    guesses_.push_back({PrefetchSource::kRhythm, chain.keys, chain.arrival + latest, chain.ended});
  }
  return std::exchange(guesses_, {});
}

}  // namespace rekindle
