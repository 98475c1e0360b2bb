#include "tests/engine/scheduler/rig.h"

#include <gtest/gtest.h>

#include "tests/support/streams.h"

namespace rekindle {
namespace {

uint32_t Mix(uint32_t state, uint32_t value) {
  return (state ^ value ^ state >> 15) * 2654435761U + 1;
}
Token NextToken(uint32_t context) { return static_cast<Token>((context >> 8) % kToyVocab); }

template <typename T>
T TakeAt(std::deque<T>& queue, size_t which) {
  const auto position = queue.begin() + static_cast<ptrdiff_t>(which % queue.size());
  T item = std::move(*position);
  queue.erase(position);
  return item;
}

}  // namespace

std::vector<Token> Tokens(int count, uint32_t seed) { return RandomTokens(count, seed, kToyVocab); }

GenerateRequest Request(std::vector<Token> prompt, int max_tokens) {
  GenerateRequest request;
  request.prompt = std::move(prompt);
  request.sampling.max_tokens = max_tokens;
  return request;
}

GenerateRequest TenantRequest(const char* tenant, int prompt_tokens, uint32_t seed, int priority) {
  GenerateRequest request = Request(Tokens(prompt_tokens, seed), 2);
  request.tenant = tenant;
  request.priority = priority;
  return request;
}

std::vector<Token> Answer(const std::vector<Token>& prompt, size_t count) {
  uint32_t context = 0;
  for (const Token token : prompt) context = Mix(context, Mix(context, token));
  std::vector<Token> answer;
  while (answer.size() < count) {
    answer.push_back(NextToken(context));
    context = Mix(context, Mix(context, answer.back()));
  }
  return answer;
}

SchedulerOptions ToyOptions(int blocks) {
  SchedulerOptions options;
  options.vocab = kToyVocab;
  options.context_tokens = 8192;
  options.blocks = blocks;
  options.block_bytes = 1000;
  options.has_store = true;
  return options;
}

std::shared_ptr<TokenConstraint> ToyConstraint(std::vector<Token> prompt, size_t fail_after) {
  struct Constraint final : TokenConstraint {
    Status Allow(std::span<const Token> generated, std::span<uint32_t> mask) override {
      if (generated.size() >= fail_after) return InvalidArgument("the mask is too costly");
      const Token next = Answer(prompt, generated.size() + 1).back();
      mask[next / 32] = 1U << (next % 32);
      return OkStatus();
    }

    std::vector<Token> prompt;
    size_t fail_after = 0;
  };
  const auto constraint = std::make_shared<Constraint>();
  constraint->prompt = std::move(prompt);
  constraint->fail_after = fail_after;
  return constraint;
}

Rig::Rig(const SchedulerOptions& options)
    : scheduler(options),
      block_tokens_(options.block_tokens),
      device_(options.blocks, BlockKv(block_tokens_)) {
  for (const int tokens : {1, 32}) {
    const StepWork work = StepWork().Add(0, tokens);
    scheduler.Calibrate(work, absl::Seconds(step_time.Seconds(work)));
  }
}

RequestId Rig::Add(GenerateRequest request) {
  const RequestId id = streams.size() + 1;
  streams[id].prompt = request.prompt;
  streams[id].is_prefetch = request.prefetch_only;
  scheduler.Add(id, std::move(request), {}, now);
  Plan();
  return id;
}

void Rig::Cancel(RequestId id) {
  scheduler.Cancel(id);
  Plan();
}

void Rig::Plan() {
  for (bool stepped = true; stepped;) {
    scheduler.SetLinks({}, links);
    SchedulerPlan plan = scheduler.NextPlan(now);
    stepped = plan.step.has_value();
    Take(std::move(plan));
  }
}

void Rig::Take(SchedulerPlan plan) {
  if (plan.step) Compute(*plan.step);
  ASSERT_EQ(scheduler.Audit(), OkStatus());
  lookups_.insert(lookups_.end(), plan.lookups.begin(), plan.lookups.end());
  masks.insert(masks.end(), plan.masks.begin(), plan.masks.end());
  plan_again = plan.plan_again;
  loads.insert(loads.end(), plan.loads.begin(), plan.loads.end());
  for (const HostPrefetch& prefetch : plan.prefetches)
    prefetched_blocks += std::ssize(prefetch.keys);
  stores.insert(stores.end(), plan.stores.begin(), plan.stores.end());
  for (const auto& [id, event] : plan.events) {
    Stream& stream = streams.at(id);
    EXPECT_FALSE(stream.ended());
    if (std::holds_alternative<Accepted>(event)) stream.accepted = true;
    if (const auto* token = std::get_if<SampledToken>(&event))
      stream.tokens.push_back(token->token);
    if (const auto* finished = std::get_if<Finished>(&event)) stream.finished = *finished;
    if (const auto* failed = std::get_if<Failed>(&event)) stream.failure = failed->status;
    if (stream.ended()) finish_order.push_back(id);
  }
}

void Rig::Compute(const Step& step) {
  for (const BlockCopy& copy : step.copies) device_.at(copy.to) = device_.at(copy.from);
  std::vector<SampledToken> sampled;
  StepWork work;
  for (const Slice& slice : step.slices) {
    const auto kv = [&](int position) -> uint32_t& {
      return device_.at(slice.blocks.at(position / block_tokens_))[position % block_tokens_];
    };
    uint32_t context = 0;
    int position = 0;
    while (position < slice.position) context = Mix(context, kv(position++));
    for (const Token input : slice.tokens) {
      kv(position) =
          Mix(context, slice.carried_from ? last_sampled_.at(*slice.carried_from) : input);
      context = Mix(context, kv(position++));
    }
    const Token token = NextToken(context);
    if (slice.sample) sampled.push_back({token, 0, {}});
    if (slice.sample && !slice.sample->mask.empty()) {
      EXPECT_EQ(slice.sample->mask[token / 32], 1U << (token % 32)) << "the mask is stale";
    }
    work.Add(slice.position, std::ssize(slice.tokens));
  }
  last_sampled_.clear();
  for (const SampledToken& token : sampled) last_sampled_.push_back(token.token);
  tokens_computed += work.tokens;
  steps_planned.push_back(step);
  steps_.emplace_back(std::move(sampled), work);
}

bool Rig::EndStep() {
  if (steps_.empty()) return false;
  auto [sampled, work] = TakeAt(steps_, 0);
  now += absl::Seconds(step_time.Seconds(work));
  scheduler.OnStep(std::move(sampled), now);
  Plan();
  return true;
}

bool Rig::EndLookup() {
  if (lookups_.empty()) return false;
  const StoreLookup lookup = TakeAt(lookups_, 0);
  StoredPrefix prefix;
  for (const BlockKey& key : lookup.keys) {
    if (!stored.contains(key)) break;
    prefix.tiers.push_back(Tier::kNvme);
  }
  scheduler.OnLookup(lookup.request, std::move(prefix), now);
  Plan();
  return true;
}

bool Rig::EndLoad(size_t which) {
  if (loads.empty()) return false;
  const BlockTransfer load = TakeAt(loads, which);
  const auto found = stored.find(load.key);
  // A miss overwrites the block too, because nothing may rely on a block that a transfer holds.
  device_.at(load.block) = found == stored.end() ? BlockKv(block_tokens_) : found->second;
  scheduler.OnLoad(load.id, found == stored.end() ? std::nullopt : std::optional(Tier::kNvme));
  Plan();
  return true;
}

bool Rig::EndStore(size_t which) {
  if (stores.empty()) return false;
  const BlockTransfer store = TakeAt(stores, which);
  stored[store.key] = device_.at(store.block);
  scheduler.OnStore(store.id);
  Plan();
  return true;
}

bool Rig::EndMask(size_t which) {
  if (masks.empty()) return false;
  const MaskRequest request = TakeAt(masks, which);
  const std::shared_ptr<TokenConstraint> constraint = request.constraint.lock();
  if (constraint == nullptr) return true;
  StatusOr<std::vector<uint32_t>> mask = std::vector<uint32_t>((kToyVocab + 31) / 32);
  if (Status status = constraint->Allow(request.generated, *mask); !status.ok()) mask = status;
  scheduler.OnMask(request.request, std::move(mask));
  Plan();
  return true;
}

void Rig::Drain() {
  while (EndLookup() || EndLoad() || EndStore() || EndMask() || EndStep()) continue;
  EXPECT_TRUE(scheduler.idle());
  EXPECT_EQ(DescribeLoad().pinned_blocks, 0);
}

const Stream& Rig::Run(GenerateRequest request) {
  const RequestId id = Add(std::move(request));
  Drain();
  return streams[id];
}

void ExpectAnswered(const Stream& stream, size_t tokens) {
  ASSERT_TRUE(stream.finished) << stream.failure;
  EXPECT_EQ(stream.tokens, Answer(stream.prompt, tokens));
  const Usage& usage = stream.finished->usage;
  EXPECT_EQ(usage.output_tokens, tokens);
  EXPECT_EQ(usage.total_cached_tokens() + usage.computed_tokens, stream.prompt.size());
}

int CachedTokens(const Stream& stream) {
  return stream.finished.value().usage.total_cached_tokens();
}

std::map<BlockKey, Rig::BlockKv> StoreOf(const std::vector<std::vector<Token>>& prompts) {
  Rig rig(ToyOptions(200));
  for (const auto& prompt : prompts) rig.Run(Request(prompt, 1));
  return rig.stored;
}

INSTANTIATE_TEST_SUITE_P(Depth, Pipelined, testing::Values(1, 2));

}  // namespace rekindle
