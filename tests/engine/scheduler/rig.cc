#include "tests/engine/scheduler/rig.h"

#include <gtest/gtest.h>

#include "tests/support/streams.h"

namespace rekindle {
namespace {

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
      shape_(options.shape),
      block_tokens_(options.block_tokens),
      device_(options.blocks, shape_, block_tokens_) {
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
  for (const BlockTransfer& load : plan.loads) device_.BeginLoad(load.block);
  for (const BlockTransfer& store : plan.stores) device_.BeginStore(store.block);
  if (plan.step) Compute(*plan.step);
  most_pinned = std::max(most_pinned, DescribeLoad().pinned_blocks);
  touches.insert(touches.end(), plan.touches.begin(), plan.touches.end());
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
  std::vector<SampledToken> sampled = device_.Run(step);
  StepWork work;
  for (const Slice& slice : step.slices) work.Add(slice.position, std::ssize(slice.tokens));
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

StoredPrefix Rig::LookUp(const std::vector<BlockKey>& keys) const {
  const auto holds = [&](GroupBlock of) {
    for (int page = 0; page < shape_.pages(of.group); ++page) {
      if (!stored.contains(PageKey(shape_, of, keys[of.block], page, block_tokens_))) return false;
    }
    return true;
  };
  StoredPrefix prefix;
  int run = 0;
  while (run < std::ssize(keys) && holds({CacheGroup::kFull, run})) ++run;
  if (shape_.full_pages > 0) prefix.tiers.assign(run, Tier::kNvme);
  if (finds_only_latest_checkpoint) {
    const int point = ResumePoint(shape_, run, holds, block_tokens_);
    for (const GroupBlock of : CheckpointAt(shape_, point, block_tokens_)) {
      prefix.checkpoints[of] = Tier::kNvme;
    }
    return prefix;
  }
  for (const CacheGroup group : {CacheGroup::kWindow, CacheGroup::kState}) {
    for (int block = 0; shape_.pages(group) > 0 && block < std::ssize(keys); ++block) {
      if (holds({group, block})) prefix.checkpoints[{group, block}] = Tier::kNvme;
    }
  }
  return prefix;
}

bool Rig::EndLookup() {
  if (lookups_.empty()) return false;
  const StoreLookup lookup = TakeAt(lookups_, 0);
  scheduler.OnLookup(lookup.request, LookUp(lookup.keys), now);
  Plan();
  return true;
}

bool Rig::EndLoad(size_t which) {
  if (loads.empty()) return false;
  const BlockTransfer load = TakeAt(loads, which);
  const auto found = stored.find(load.key);
  device_.EndLoad(load.block, found == stored.end() ? nullptr : &found->second);
  scheduler.OnLoad(load.id, found == stored.end() ? std::nullopt : std::optional(Tier::kNvme));
  Plan();
  return true;
}

bool Rig::EndStore(size_t which) {
  if (stores.empty()) return false;
  const BlockTransfer store = TakeAt(stores, which);
  stored[store.key] = device_.EndStore(store.block);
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
