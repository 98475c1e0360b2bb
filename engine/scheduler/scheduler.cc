#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace rekindle {
namespace {

constexpr double kStuckStepFactor = 20;
// That are being looked up. They take no place in the queue.
constexpr int kMostPrefetches = 256;
// Room in a plan for the starts and ends of requests, beside a step's tokens.
constexpr size_t kSpareEvents = 16;
// How long the next step waits for the masks that the last one's tokens call for, as a fraction of
// a step's fixed time. Most masks come sooner, and without them their streams would miss the step.
constexpr double kMaskWait = 0.5;

Status CheckTokens(const GenerateRequest& request, int vocab) {
  if (request.prompt.empty()) return InvalidArgument("the prompt has no tokens");
  std::vector<Token> named = request.sampling.stop_tokens;
  for (const auto& [token, bias] : request.sampling.logit_bias) named.push_back(token);
  for (const auto* tokens : {&request.prompt, &request.generated, &std::as_const(named)}) {
    for (const Token token : *tokens) {
      if (token >= 0 && token < vocab) continue;
      return InvalidArgument("token id {} is outside the vocabulary, 0 to {}", token, vocab - 1);
    }
  }
  return OkStatus();
}

}  // namespace

Scheduler::Scheduler(SchedulerOptions options)
    : options_(std::move(options)),
      reuse_tracker_(options_.reuse),
      pool_(options_.blocks, reuse_tracker_.Victims(!options_.has_store)) {
  REKINDLE_CHECK(options_.pipeline_depth == 1 || options_.pipeline_depth == 2);
}

Sequence* Scheduler::Find(RequestId id) {
  const auto found = sequences_.find(id);
  return found == sequences_.end() ? nullptr : &found->second;
}

int Scheduler::max_sequence_tokens() const {
  return static_cast<int>(
      std::min<int64_t>(options_.context_tokens, int64_t{options_.blocks} * kBlockTokens));
}

bool Scheduler::queue_full() const {
  const int64_t places = queue_is_stuck_ ? 0 : options_.max_running - std::ssize(running_);
  return queued_.size() >= options_.max_waiting + places;
}

bool Scheduler::HasRoomFor(const GenerateRequest& request) const {
  if (request.prefetch_only) return new_prefetches_ < kMostPrefetches;
  return !queue_full() || request.was_accepted || queued_.Admits(request.tenant);
}

absl::Time Scheduler::step_deadline() const {
  if (steps_.empty()) return absl::InfiniteFuture();
  const double expected_s = meter_.step_time().Seconds(steps_.front().work);
  return std::max(steps_.front().queued, last_step_end_) +
         std::max(options_.step_timeout, absl::Seconds(kStuckStepFactor * expected_s));
}

Status Scheduler::CheckRequest(const GenerateRequest& request) const {
  RETURN_IF_ERROR(shut_);
  RETURN_IF_ERROR(CheckTokens(request, options_.vocab));
  const int64_t tokens = std::ssize(request.prompt) + std::ssize(request.generated);
  if (tokens >= options_.context_tokens) {
    return OutOfRange(
        "prompt has {} tokens but this model's context is {}, answer included; "
        "shorten it",
        tokens, options_.context_tokens);
  }
  if (tokens >= max_sequence_tokens()) {
    return OutOfRange(
        "prompt has {} tokens but the engine's KV memory holds {}, answer included; "
        "shorten it, or raise --device-cache",
        tokens, max_sequence_tokens());
  }
  if (!HasRoomFor(request)) {
    if (request.prefetch_only) return ResourceExhausted("too many prefetches are under way");
    return ResourceExhausted("the queue is full ({} requests are waiting); try again later",
                             queued_.size());
  }
  return OkStatus();
}

void Scheduler::Add(RequestId id, GenerateRequest request, std::vector<BlockKey> keys,
                    absl::Time now) {
  if (Status status = CheckRequest(request); !status.ok()) {
    plan_.events.emplace_back(id, Failed{std::move(status)});
    return;
  }
  plan_.events.emplace_back(id, Accepted{options_.engine_name});
  ++accepted_;
  SetTime(now);
  Sequence& sequence = sequences_[id];
  sequence.id = id;
  sequence.arrival = now;
  sequence.tokens = request.prompt;
  sequence.tokens.insert(sequence.tokens.end(), request.generated.begin(), request.generated.end());
  sequence.max_size = static_cast<int>(std::min<int64_t>(
      max_sequence_tokens(), std::ssize(request.prompt) + request.sampling.max_tokens));
  sequence.keys = std::move(keys);
  ExtendBlockKeys(request.tenant, request.salt, sequence.tokens, sequence.keys);
  sequence.usage.prompt_tokens = static_cast<int>(request.prompt.size());
  sequence.request = std::move(request);
  if (sequence.request.prefetch_only) ++new_prefetches_;
  tenants_.Join(sequence);
  queued_.Set(sequence);
  account_.Open(sequence);
  reuse_tracker_.Begin(sequence, pool_);

  if (sequence.size() >= sequence.max_size) return Finish(sequence, FinishReason::kLength);
  if (!options_.has_store || sequence.keys.empty()) return Enqueue(sequence, now);
  ++lookups_in_flight_;
  plan_.lookups.push_back({id, sequence.keys, sequence.request.peer, sequence.request.tenant});
}

void Scheduler::Cancel(RequestId id) {
  if (Sequence* sequence = Find(id)) Finish(*sequence, FinishReason::kCancelled);
}

void Scheduler::Shut(const Status& reason) {
  if (shut_.ok()) shut_ = reason;
  std::vector<RequestId> ids;
  for (const auto& [id, sequence] : sequences_) ids.push_back(id);
  std::ranges::sort(ids);
  for (const RequestId id : ids) {
    plan_.events.emplace_back(id, Failed{shut_});
    Remove(*Find(id), FinishReason::kCancelled);
  }
}

void Scheduler::StoreAgain(const BlockKey& key) {
  if (BlockPin block = pool_.Find(key)) transfers_.Store(key, std::move(block));
}

void Scheduler::OnLookup(RequestId id, StoredPrefix stored, absl::Time now) {
  --lookups_in_flight_;
  std::erase(returning_, id);
  if (Sequence* sequence = Find(id)) {
    sequence->stored = std::move(stored);
    Enqueue(*sequence, now);
  }
}

void Scheduler::OnLoad(TransferId id, std::optional<Tier> source) {
  transfers_.EndLoad(id, source, Find(transfers_.LoadOwner(id)));
}

void Scheduler::SetTime(absl::Time now) {
  if (now <= now_) return;
  if (waited_for_loads_ > 0) transfer_wait_ += waited_for_loads_ * (now - now_);
  now_ = now;
  pool_.SetTime(now);
}

void Scheduler::Enqueue(Sequence& sequence, absl::Time now) {
  if (sequence.request.prefetch_only) return StartPrefetch(sequence, now);
  Estimate(sequence, sequence.DemandOn(pool_), Rates(now));
  queued_.Set(sequence);
  waiting_.insert(std::ranges::upper_bound(waiting_, &sequence, GoesBefore, &Waiting::sequence),
                  {&sequence, sequence.tenant});
}

void Scheduler::Estimate(Sequence& sequence, const RequestDemand& demand,
                         const EngineLoad& rates) const {
  sequence.held_blocks = 0;
  for (const int blocks : demand.held_blocks.values) sequence.held_blocks += blocks;
  sequence.cost = EstimateCost(demand, rates, links_);
  Rank(sequence);
}

void Scheduler::Rank(Sequence& sequence) const {
  sequence.rank =
      options_.queue_policy->Rank(sequence.cost, sequence.arrival, sequence.request.priority);
}

const DeviceTotals& Scheduler::Account(absl::Time now) {
  if (steps_.empty()) account_.ChargeGap(now, std::bind_front(&Scheduler::Find, this));
  return account_.totals();
}

Plan Scheduler::NextPlan(absl::Time now) {
  SetTime(now);
  Account(now);
  bool may_step = can_queue_step() && GrowOrPreempt();
  do {
    AdmitWaiting(now);
    transfers_.SendLoads();
  } while (FinishPrefetches() || ServeClaim(now, may_step));
  if (may_step) plan_.plan_again = WaitForMasks(now);
  if (may_step && !plan_.plan_again) PlanStep(now);
  if (steps_.empty()) account_.BeginGap(running_);
  waited_for_loads_ = transfers_.waiting();
  plan_.changes = pool_.TakeChanges();
  return std::exchange(plan_, {});
}

bool Scheduler::FinishPrefetches() {
  const size_t before = running_.size();
  for (size_t i = running_.size(); i-- > 0;) {
    Sequence& sequence = *running_[i];
    if (sequence.request.prefetch_only && (sequence.loads_left == 0 || !waiting_.empty())) {
      EndPrefetch(sequence);
    }
  }
  return running_.size() < before;
}

void Scheduler::AskForMask(Sequence& sequence) {
  if (sequence.may_draw() || std::exchange(sequence.awaits_mask, true)) return;
  const std::span<const Token> output = sequence.output();
  plan_.masks.push_back({sequence.id, sequence.request.tenant, sequence.request.constraint,
                         std::vector(output.begin(), output.end())});
}

void Scheduler::OnMask(RequestId id, StatusOr<std::vector<uint32_t>> mask) {
  Sequence* const sequence = Find(id);
  if (sequence == nullptr) return;
  if (!mask.ok()) {
    plan_.events.emplace_back(id, Failed{mask.status()});
    return Remove(*sequence, FinishReason::kCancelled);
  }
  sequence->awaits_mask = false;
  sequence->mask = *std::move(mask);
}

std::optional<absl::Time> Scheduler::WaitForMasks(absl::Time now) const {
  const absl::Time until = last_step_end_ + absl::Seconds(kMaskWait * meter_.step_time().fixed_s);
  const int64_t last_ended = planned_steps_ - std::ssize(steps_);
  const auto is_awaited = [&](const Sequence* sequence) {
    return sequence->awaits_mask && sequence->decoding && sequence->last_step == last_ended;
  };
  if (now >= until || std::ranges::none_of(running_, is_awaited)) return std::nullopt;
  return until;
}

void Scheduler::PlanStep(absl::Time now) {
  const std::optional<TenantStepBudget> share =
      tenants_.BeginStep(running_, meter_.step_time(), options_.max_step_tokens);
  StepBuilder builder(planned_steps_ + 1, options_.max_step_tokens, options_.vocab,
                      meter_.step_time(), options_.target_itl, share);
  builder.Reserve(running_.size());
  std::vector<Sequence*> decoding;
  std::vector<Sequence*> prefilling;
  decoding.reserve(running_.size());
  for (Sequence* sequence : running_) {
    if (!sequence->decoding) {
      if (!sequence->request.prefetch_only) prefilling.push_back(sequence);
    } else if (sequence->CanDecode() && sequence->HasPageForNextToken()) {
      decoding.push_back(sequence);
    }
  }
  // Where a tenant's answers do not all fit its share of the step, they take turns.
  if (share) std::ranges::stable_sort(decoding, {}, &Sequence::last_step);
  for (Sequence* sequence : decoding) builder.AddDecode(*sequence);
  std::ranges::sort(prefilling, GoesBefore);
  tenants_.PutNextTenantFirst(prefilling);
  for (Sequence* sequence : prefilling) {
    const double seconds = builder.AddPrefill(*sequence);
    if (seconds == 0) continue;
    sequence->cost.compute_s -= seconds;
    Rank(*sequence);
  }
  if (builder.empty()) return;
  ++planned_steps_;
  plan_.step = builder.TakeStep();
  steps_.emplace_back(builder.TakeRecord()).queued = now;
}

void Scheduler::OnStep(StatusOr<std::vector<SampledToken>> drawn, absl::Time now) {
  const QueuedStep step = std::move(steps_.front());
  steps_.pop_front();
  SetTime(now);
  account_.ChargeStep(step, meter_.step_time(), now, std::bind_front(&Scheduler::Find, this));
  if (!drawn.ok()) return Shut(drawn.status());
  meter_.ObserveStep(step.work, now - std::max(step.queued, last_step_end_), now);
  last_step_end_ = now;

  plan_.events.reserve(plan_.events.size() + step.parts.size() + kSpareEvents);
  auto next_token = drawn->begin();
  for (const QueuedStep::Part& part : step.parts) {
    const auto token = part.samples ? next_token++ : drawn->end();
    Sequence* sequence = Find(part.request);
    if (sequence == nullptr) continue;
    PublishPages(*sequence, part);
    if (part.samples) Append(*sequence, std::move(*token));
  }
}

// Blocks are written down as they fill, so that evicting one later costs nothing.
void Scheduler::PublishPages(Sequence& sequence, const QueuedStep::Part& part) {
  for (int i = part.begin / kBlockTokens; i < part.end / kBlockTokens; ++i) {
    BlockPin& block = sequence.pages[i].block;
    if (pool_.Publish(sequence.keys[i], block) && options_.has_store) {
      transfers_.Store(sequence.keys[i], block, i < sequence.stored.disk_blocks);
    }
  }
}

void Scheduler::Append(Sequence& sequence, SampledToken token) {
  const GenerateRequest& request = sequence.request;
  const bool stops = std::ranges::count(request.sampling.stop_tokens, token.token) > 0;
  sequence.tokens.push_back(token.token);
  ExtendBlockKeys(request.tenant, request.salt, sequence.tokens, sequence.keys);
  sequence.usage.output_tokens = static_cast<int>(sequence.output().size());
  token.usage = sequence.usage;
  plan_.events.emplace_back(sequence.id, std::move(token));
  if (stops || sequence.size() >= sequence.max_size) {
    return Finish(sequence, stops ? FinishReason::kStop : FinishReason::kLength);
  }
  AskForMask(sequence);
}

void Scheduler::Finish(Sequence& sequence, FinishReason reason) {
  sequence.usage.output_tokens = static_cast<int>(sequence.output().size());
  if (sequence.usage.output_tokens > 0) meter_.ObserveUsage(sequence.usage);
  for (const QueuedStep& step : steps_)
    DeviceTimeAccount::Anticipate(step, meter_.step_time(), sequence);
  plan_.events.emplace_back(sequence.id, Finished{reason, sequence.usage});
  Remove(sequence, reason);
}

void Scheduler::Remove(Sequence& sequence, FinishReason reason) {
  if (sequence.request.prefetch_only && sequence.pages.empty()) --new_prefetches_;
  if (!sequence.keys.empty() && !sequence.request.prefetch_only) {
    PrefixUse visit = reuse_tracker_.End(sequence, reason, meter_.step_time(), pool_, now_);
    if (options_.has_store) transfers_.TouchAfterStores(std::move(visit));
  }
  if (sequence.pages.empty()) {
    queued_.Erase(sequence);
    std::erase_if(waiting_, [&](const Waiting& one) { return one.sequence == &sequence; });
  } else {
    std::erase(running_, &sequence);
  }
  ReleasePages(sequence);
  tenants_.Leave(sequence);
  sequences_.erase(RequestId{sequence.id});
}

void Scheduler::ReleasePages(Sequence& sequence) {
  if (partial_ == &sequence) partial_ = nullptr;
  transfers_.Forget(sequence);
  sequence.ReleasePages();
}

EngineLoad Scheduler::Rates(absl::Time now) const {
  EngineLoad load;
  load.running = static_cast<int>(running_.size());
  load.max_running = options_.max_running;
  load.block_bytes = options_.block_bytes;
  load.blocks = pool_.size();
  load.free_blocks = pool_.free();
  load.pinned_blocks = pool_.size() - pool_.available();
  load.target_ttft_s = absl::ToDoubleSeconds(options_.target_ttft);
  load.host_link = host_link_;
  load.host_link.queued_bytes += transfers_.unsent_loads() * options_.block_bytes;
  meter_.Describe(now, load);
  StepWork decodes;
  for (const Sequence* sequence : running_) {
    decodes.Add(sequence->size(), 1);
    load.backlog_s += load.step_time.MarginalSeconds(sequence->PrefillWork());
  }
  load.decode_step_s = load.step_time.Seconds(decodes);
  return load;
}

EngineLoad Scheduler::Load(absl::Time now) const {
  EngineLoad load = Rates(now);
  load.ready = shut_.ok();
  load.queue_full = queue_full();
  load.waiting = queued_.size();
  load.preemptions = preemptions_;
  load.accepted = accepted_;
  load.queued_steps = static_cast<int>(steps_.size());
  load.slice_s = std::min(load.step_time.SliceSeconds(0, options_.max_step_tokens),
                          std::max(absl::ToDoubleSeconds(options_.target_itl) - load.decode_step_s,
                                   load.step_time.fixed_s));
  for (const Sequence* sequence : running_) {
    if (sequence->request.prefetch_only) continue;
    load.promised_blocks +=
        sequence->unbacked +
        std::max<int64_t>(0, ExpectedBlocks(sequence->Size(), load) - std::ssize(sequence->pages));
    load.longest_prefill_s =
        std::max(load.longest_prefill_s, load.step_time.MarginalSeconds(sequence->PrefillWork()));
  }
  queued_.AddTo(load);
  return load;
}

Status Scheduler::Audit() const {
  const int64_t unstarted = std::ssize(sequences_) - std::ssize(running_) - new_prefetches_;
  if (queued_.size() != unstarted) {
    return Internal("{} requests are queued, not {}", unstarted, queued_.size());
  }
  for (const auto& [sequence, tenant] : waiting_) {
    if (!queued_.IsCurrent(*sequence))
      return Internal("request {} is queued as it was", sequence->id);
  }
  std::vector<int> holders(pool_.size());
  const auto count = [&](const BlockPin& pin) {
    if (pin) ++holders[pin.id()];
  };
  for (const Sequence* sequence : running_) {
    for (const Page& page : sequence->pages) count(page.block);
  }
  for (const QueuedStep& step : steps_) std::ranges::for_each(step.copy_sources, count);
  transfers_.ForEachPin(count);
  return pool_.Audit(holders);
}

bool Scheduler::idle() const {
  return sequences_.empty() && steps_.empty() && transfers_.idle() && lookups_in_flight_ == 0;
}

}  // namespace rekindle
