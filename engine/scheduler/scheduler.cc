#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "engine/scheduler/forks.h"
#include "engine/scheduler/pending_prefixes.h"
#include "engine/scheduler/preemption.h"
#include "engine/scheduler/request_limits.h"
#include "engine/scheduler/step_builder.h"

namespace rekindle {
namespace {

// A step is not stuck until it has taken this many times its predicted time.
constexpr double kStuckStepFactor = 20;
// A plan's list of events reserves room for a step's tokens, and for this many starts and ends of
// requests.
constexpr size_t kSpareEvents = 16;
// The longest that a step waits for masks, as a fraction of a step's fixed time, which is the time
// that it takes however few tokens it has.
constexpr double kMaskWait = 0.5;

}  // namespace

Scheduler::Scheduler(SchedulerOptions options) : options_(std::move(options)) {
  REKINDLE_CHECK(options_.pipeline_depth == 1 || options_.pipeline_depth == 2);
}

Sequence* Scheduler::Find(RequestId id) {
  const auto found = sequences_.find(id);
  return found == sequences_.end() ? nullptr : &found->second;
}

EngineJob* Scheduler::FindJob(RequestId id) {
  Sequence* const sequence = Find(id);
  return sequence != nullptr ? sequence : prefetches_.Find(id);
}

void Scheduler::SetTime(absl::Time now) {
  if (now <= now_) return;
  if (loading_jobs_ > 0) transfer_wait_ += loading_jobs_ * (now - now_);
  now_ = now;
  pool_.SetTime(now);
}

Status Scheduler::CheckRequest(const GenerateRequest& request) const {
  RETURN_IF_ERROR(shut_down_);
  RETURN_IF_ERROR(CheckRequestLimits(request, options_));
  if (request.prefetch_only) {
    if (!prefetches_.has_room()) return ResourceExhausted("too many prefetches are under way");
  } else if (!queue_.HasRoomFor(request, running_.free_slots())) {
    return ResourceExhausted("the queue is full ({} requests are waiting); try again later",
                             queue_.size());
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
  std::vector<Token> tokens = request.prompt;
  tokens.insert(tokens.end(), request.generated.begin(), request.generated.end());
  EngineJob job = {.id = id,
                   .priority = request.priority,
                   .tenant = &tenants_.Join(request.tenant),
                   .account = &account_.Open(request.tenant),
                   .kv = SequenceKv({pool_, options_.shape, options_.block_tokens, std::move(keys)},
                                    checkpoint_totals_),
                   .peer = request.peer};
  job.usage.prompt_tokens = static_cast<int>(request.prompt.size());
  job.kv.prefix().Extend(request.tenant, request.salt, tokens);
  reuse_.OnArrival(job.kv, now_);
  if (request.prefetch_only) return prefetches_.Add(std::move(job));
  if (request.generated.empty()) {
    job.kv.set_rewrite(rewrites_.Observe(job.kv.prefix(), request.tenant));
  }

  const int max_size = MaxSequenceSize(request, options_);
  Sequence arrived = {std::move(job), std::move(request), std::move(tokens), max_size, now};
  Sequence& sequence = sequences_.emplace(id, std::move(arrived)).first->second;
  queue_.Enter(sequence);
  if (sequence.size() >= max_size) return Finish(sequence, FinishReason::kLength);
  AddForksFor(sequence, running_);
  if (!transfers_.LookUp(sequence)) MakeReady(sequence, now);
}

void Scheduler::OnLookup(RequestId id, StoredPrefix stored, absl::Time now) {
  transfers_.EndLookup();
  queue_.EndPauseFor(id);
  if (Sequence* sequence = Find(id)) {
    sequence->kv.prefix().OnLookup(std::move(stored));
    MakeReady(*sequence, now);
  } else if (EngineJob* prefetch = prefetches_.Find(id)) {
    prefetch->kv.prefix().OnLookup(std::move(stored));
    prefetches_.OnLookup(*prefetch);
  }
}

void Scheduler::MakeReady(Sequence& sequence, absl::Time now) {
  UpdateCost(sequence, running_.Rates(now));
  queue_.MakeReady(sequence);
}

// Estimates the request's cost from where its blocks are now, and ranks it by that.
RequestDemand Scheduler::UpdateCost(Sequence& sequence, const EngineLoad& rates) {
  const RequestDemand demand = sequence.DemandWith(sequence.kv.UpdateDemand());
  sequence.cost = EstimateCost(demand, rates, transfers_.links());
  sequence.UpdateRank(*options_.queue_policy);
  return demand;
}

SchedulerPlan Scheduler::NextPlan(absl::Time now) {
  SetTime(now);
  Account(now);
  // Running answers get the blocks that they need before any new request does.
  bool may_step = can_queue_step() && PrepareRunning();
  // Ending a prefetch or serving a tenant's claim to its share changes which requests fit, so
  // admission runs again after either.
  do {
    AdmitWaiting(now);
    transfers_.SendLoads();
  } while (prefetches_.EndFinished() || ServeClaim(now, may_step));
  if (may_step) plan_.plan_again = WaitForMasks(now);
  if (may_step && !plan_.plan_again) PlanStep(now);
  if (steps_.empty()) account_.BeginGap(running_.jobs());
  loading_jobs_ = transfers_.loading_jobs();
  plan_.changes = pool_.TakeChanges();
  return std::exchange(plan_, {});
}

// Readies the running requests' pages for the next step. Returns false if no step should be planned
// until the steps in flight have ended.
bool Scheduler::PrepareRunning() {
  if (options_.shape.is_plain()) return GrowAnswers();
  running_.ReleaseOldPages();
  if (!GrowAnswers()) return false;
  running_.TakeDueSnapshots();
  return true;
}

// Gives each request the pages that its next token needs, and preempts if the pool is exhausted.
// Returns as PrepareRunning() does.
bool Scheduler::GrowAnswers() {
  for (size_t i = 0; i < running_.sequences().size();) {
    Sequence& sequence = *running_.sequences()[i];
    const int pages = sequence.kv.PagesForNextToken();
    if (pages == 0 || !sequence.MayGoOn()) {
      ++i;
    } else if (pool_.available() >= pages) {
      sequence.kv.AddPagesForNextToken();
    } else if (TransferWillFreeBlock()) {
      break;  // The answers that lack a page sit out this step.
    } else if (!steps_.empty()) {
      // The step in flight may end a request and so free blocks. Preempting now would also lose
      // that step's work on the victim.
      return false;
    } else {
      Preempt(VictimOfGrowth(running_, tenants_), /*keep_its_room=*/true);
      i = 0;
    }
  }
  return true;
}

void Scheduler::AdmitWaiting(absl::Time now) {
  const bool blocked = !queue_.ready().empty() && !AdmitInOrder(now);
  queue_.set_blocked(blocked);
  if (running_.partial() != nullptr) running_.FeedPartial(now);
  if (blocked) prefetches_.PrefetchForQueue(now);
}

// Admits ready requests until one does not fit. Returns true if it reached the end of the queue, so
// that any requests still there are only waiting for a shared prefix.
bool Scheduler::AdmitInOrder(absl::Time now) {
  PendingPrefixes pending(running_, *options_.admission_policy);
  size_t passed = 0;  // The requests at the front that are waiting for a shared prefix.
  bool by_turns =
      tenants_.has_several_tenants();  // Whether the tenants' shares decide who goes next.
  while (passed < queue_.ready().size() && !queue_.is_paused() && running_.free_slots() > 0) {
    if (by_turns) tenants_.UpdateShares(running_.jobs());
    const std::optional<size_t> turn = by_turns ? queue_.NextInTurn(passed, pending) : std::nullopt;
    by_turns = turn.has_value();  // If no tenant's request can start, a new search would not help.
    Sequence& sequence = *queue_.ready()[turn.value_or(passed)].sequence;

    // Only a request of the same tenant that ranks before the partial request may overtake it.
    if (const Sequence* partial = running_.partial()) {
      const bool overtakes = partial->tenant == sequence.tenant && !GoesBefore(partial, &sequence);
      if (!overtakes && !running_.FeedPartial(now)) break;
    }
    if (pending.ShouldWait(sequence)) {
      ++passed;
      continue;
    }
    const bool fits = running_.Fits(sequence.kv, sequence.max_size);
    if (!fits && !running_.MayStartAsPartial(sequence, now)) break;
    Admit(sequence, fits, now);
    if (!fits) break;
    pending.Add(sequence);
  }
  return passed == queue_.ready().size();
}

// Moves a request from the queue to the running set, as the partial request unless it `fits`.
void Scheduler::Admit(Sequence& sequence, bool fits, absl::Time now) {
  queue_.Leave(sequence);
  tenants_.EndTurn(*sequence.tenant);
  AskForMask(sequence);
  // Another request may have computed its prefix while it waited, so the estimate is made again.
  const EngineLoad rates = running_.Rates(now);
  const RequestDemand demand = UpdateCost(sequence, rates);
  // When a disk is slow, the first stored blocks are computed while the rest load. Blocks that have
  // been prefetched are always loaded, since the disk is reading them anyway.
  const int blocks_to_compute =
      sequence.queue_prefetch == Sequence::QueuePrefetch::kSent
          ? 0
          : options_.restore_policy->BlocksToCompute(demand, rates, transfers_.links());
  running_.Add(sequence, blocks_to_compute, fits);
  AddForksTo(sequence, sequences_);
}

// Helps a tenant that is kept from its share, by admitting its request out of order or by
// preempting another tenant's job. Returns true if it did either. Clears `may_step` if a preemption
// has to wait until the steps in flight have ended.
bool Scheduler::ServeClaim(absl::Time now, bool& may_step) {
  const Sequence* const partial = running_.partial();
  if (!tenants_.has_several_tenants() || (queue_.ready().empty() && partial == nullptr))
    return false;
  tenants_.UpdateShares(running_.jobs());
  const PendingPrefixes pending(running_, *options_.admission_policy);
  for (const TenantClaim& claim : FindClaims(running_, queue_, tenants_, pending)) {
    Sequence& sequence = *claim.sequence;
    const bool has_slot = &sequence == partial || running_.free_slots() > 0;
    if (&sequence != partial && has_slot && running_.Fits(sequence.kv, sequence.max_size)) {
      // It fits, so only a request in front of it holds it back. It may pass that one if its tenant
      // has nothing running and would stay within an equal share.
      if (!claim.tenant_has_no_job || claim.share > tenants_.equal_share()) continue;
      Admit(sequence, /*fits=*/true, now);
      return true;
    }
    EngineJob* const victim = VictimOfClaim(claim, running_, tenants_);
    if (victim == nullptr || (has_slot && TransferWillFreeBlock())) continue;
    if (!steps_.empty()) {
      may_step = false;
      return false;
    }
    tenants_.EndTurn(*victim->tenant);
    Preempt(*victim, /*keep_its_room=*/false);
    return true;
  }
  return false;
}

// A constrained answer needs a new mask after each token, and misses the next step without it. Most
// masks come quickly, so that step waits briefly. Returns the time until which it should, if any.
std::optional<absl::Time> Scheduler::WaitForMasks(absl::Time now) const {
  const absl::Time until =
      last_step_end_ + absl::Seconds(kMaskWait * estimator_.step_time().fixed_s);
  const int64_t last_ended = planned_steps_ - std::ssize(steps_);
  const auto is_awaited = [&](const Sequence* sequence) {
    return sequence->awaits_mask && sequence->kv.decoding() && sequence->last_step == last_ended;
  };
  if (now >= until || std::ranges::none_of(running_.sequences(), is_awaited)) return std::nullopt;
  return until;
}

void Scheduler::PlanStep(absl::Time now) {
  StepBuilder builder(planned_steps_ + 1, options_, estimator_.step_time());
  if (!builder.Fill(running_, tenants_)) return;
  ++planned_steps_;
  plan_.step = builder.TakeStep();
  steps_.emplace_back(builder.TakeRecord()).queued = now;
}

// Whether a block will come free when a load or store ends, which is cheaper than preempting.
bool Scheduler::TransferWillFreeBlock() {
  return transfers_.WillFreeBlock([this](RequestId id) {
    const EngineJob* job = FindJob(id);
    return job != nullptr && job->kv.is_open();
  });
}

// Takes away a running job's slot and blocks. A prefetch ends, and a request goes back to the
// queue; see Requeue().
void Scheduler::Preempt(EngineJob& job, bool keep_its_room) {
  Sequence* const sequence = Find(job.id);
  if (sequence == nullptr) return prefetches_.End(job);
  ++preemptions_;
  const int reached = job.kv.planned();
  sequence->was_preempted = true;
  Requeue(*sequence, keep_its_room);
  ProtectVictim(job, reached);
}

// Moves a running request back to the queue. If `keep_its_room` is set and its answer has begun,
// the queue admits nobody until its new lookup has ended.
void Scheduler::Requeue(Sequence& sequence, bool keep_its_room) {
  sequence.queue_prefetch = Sequence::QueuePrefetch::kUndecided;
  running_.Remove(sequence);
  queue_.Enter(sequence);
  // Its own blocks may still be on their way to the store, and the lookup should find them.
  if (!transfers_.LookUpAfterStores(sequence)) return MakeReady(sequence, last_step_end_);
  if (keep_its_room && !sequence.output().empty()) queue_.PauseFor(sequence.id);
}

// Does nothing unless the request needs a mask and has not asked for it yet.
void Scheduler::AskForMask(Sequence& sequence) {
  if (sequence.may_sample() || std::exchange(sequence.awaits_mask, true)) return;
  const std::span<const Token> output = sequence.output();
  plan_.masks.push_back({sequence.id, sequence.request.tenant, sequence.request.constraint,
                         std::vector(output.begin(), output.end())});
}

void Scheduler::OnMask(RequestId id, StatusOr<std::vector<uint32_t>> mask) {
  Sequence* const sequence = Find(id);
  if (sequence == nullptr) return;
  if (!mask.ok()) return Fail(*sequence, mask.status());
  sequence->awaits_mask = false;
  sequence->mask = *std::move(mask);
}

void Scheduler::OnLoad(TransferId id, std::optional<Tier> source) {
  const RequestId owner = transfers_.LoadOwner(id);
  EngineJob* const job = FindJob(owner);
  transfers_.EndLoad(id, source, job);
  // The loads in flight are awaited, so that the next attempt finds their pages on the device.
  if (job == nullptr || !job->kv.must_start_again() || job->kv.loads_left() > 0) return;
  if (Sequence* sequence = Find(owner)) Requeue(*sequence, /*keep_its_room=*/true);
}

void Scheduler::OnStep(StatusOr<std::vector<SampledToken>> sampled, absl::Time now) {
  const QueuedStep step = std::move(steps_.front());
  steps_.pop_front();
  SetTime(now);
  account_.ChargeStep(step, estimator_.step_time(), now, std::bind_front(&Scheduler::Find, this));
  if (!sampled.ok()) return ShutDown(sampled.status());
  estimator_.ObserveStep(step.work, now - std::max(step.queued, last_step_end_), now);
  last_step_end_ = now;

  plan_.events.reserve(plan_.events.size() + step.parts.size() + kSpareEvents);
  auto next_token = sampled->begin();
  for (const QueuedStep::Part& part : step.parts) {
    const auto token = part.samples ? next_token++ : sampled->end();
    Sequence* sequence = Find(part.request);
    if (sequence == nullptr) continue;
    sequence->kv.Commit(part.begin, part.end,
                        std::bind_front(&TransferManager::Store, &transfers_));
    if (part.samples) Append(*sequence, std::move(*token));
  }
}

void Scheduler::Append(Sequence& sequence, SampledToken token) {
  const GenerateRequest& request = sequence.request;
  const bool stops = std::ranges::count(request.sampling.stop_tokens, token.token) > 0;
  sequence.tokens.push_back(token.token);
  sequence.kv.prefix().Extend(request.tenant, request.salt, sequence.tokens);
  sequence.usage.output_tokens = static_cast<int>(sequence.output().size());
  token.usage = sequence.usage;
  plan_.events.emplace_back(sequence.id, std::move(token));
  if (stops || sequence.size() >= sequence.max_size) {
    return Finish(sequence, stops ? FinishReason::kStop : FinishReason::kLength);
  }
  AskForMask(sequence);
}

void Scheduler::Cancel(RequestId id) {
  if (Sequence* sequence = Find(id)) {
    Finish(*sequence, FinishReason::kCancelled);
  } else if (EngineJob* prefetch = prefetches_.Find(id)) {
    prefetches_.Drop(*prefetch, Finished{FinishReason::kCancelled, prefetch->usage});
  }
}

void Scheduler::ShutDown(const Status& reason) {
  if (shut_down_.ok()) shut_down_ = reason;
  std::vector<RequestId> ids;
  for (const auto& [id, sequence] : sequences_) ids.push_back(id);
  for (const auto& [id, prefetch] : prefetches_.jobs()) ids.push_back(id);
  std::ranges::sort(ids);  // A hash map's order would differ from run to run.
  for (const RequestId id : ids) {
    if (Sequence* sequence = Find(id)) {
      Fail(*sequence, shut_down_);
    } else {
      prefetches_.Drop(*prefetches_.Find(id), Failed{shut_down_});
    }
  }
}

void Scheduler::Finish(Sequence& sequence, FinishReason reason) {
  sequence.usage.output_tokens = static_cast<int>(sequence.output().size());
  if (sequence.usage.output_tokens > 0) estimator_.ObserveUsage(sequence.usage);
  for (const QueuedStep& step : steps_) {
    DeviceTimeAccount::AddPredictedTime(step, estimator_.step_time(), sequence);
  }
  plan_.events.emplace_back(sequence.id, Finished{reason, sequence.usage});
  Remove(sequence, reason);
}

void Scheduler::Fail(Sequence& sequence, const Status& error) {
  plan_.events.emplace_back(sequence.id, Failed{error});
  Remove(sequence, FinishReason::kCancelled);
}

void Scheduler::Remove(Sequence& sequence, FinishReason reason) {
  sequence.kv.MakeLastCheckpoint(std::bind_front(&TransferManager::Store, &transfers_),
                                 /*is_answered=*/reason != FinishReason::kCancelled);
  if (!sequence.kv.prefix().keys().empty()) {
    transfers_.TouchAfterStores(reuse_.OnEnd(sequence, reason, estimator_.step_time(), now_));
  }
  if (sequence.kv.is_open()) {
    running_.Remove(sequence);
  } else {
    queue_.Leave(sequence);
  }
  tenants_.Leave(*sequence.tenant);
  sequences_.erase(RequestId{sequence.id});
}

void Scheduler::StoreAgain(const BlockKey& key) {
  if (BlockPin block = pool_.Find(key)) transfers_.Store(key, std::move(block), /*to_disk=*/true);
}

EngineLoad Scheduler::DescribeLoad(absl::Time now) const {
  EngineLoad load = running_.Rates(now);
  load.ready = shut_down_.ok();
  load.queue_full = queue_.IsFull(running_.free_slots());
  load.waiting = queue_.size();
  load.preemptions = preemptions_;
  load.accepted = accepted_;
  load.queued_steps = static_cast<int>(steps_.size());
  load.prefill_budget_s =
      std::min(load.step_time.SliceSeconds(0, options_.max_step_tokens),
               std::max(absl::ToDoubleSeconds(options_.target_itl) - load.decode_step_s,
                        load.step_time.fixed_s));
  running_.AddNeedsTo(load);
  queue_.AddNeedsTo(load);
  return load;
}

const DeviceTotals& Scheduler::Account(absl::Time now) {
  if (steps_.empty()) account_.ChargeGap(now, std::bind_front(&Scheduler::FindJob, this));
  return account_.totals();
}

bool Scheduler::idle() const {
  return sequences_.empty() && prefetches_.jobs().empty() && steps_.empty() && transfers_.idle();
}

absl::Time Scheduler::step_deadline() const {
  if (steps_.empty()) return absl::InfiniteFuture();
  const double expected_s = estimator_.step_time().Seconds(steps_.front().work);
  return std::max(steps_.front().queued, last_step_end_) +
         std::max(options_.step_timeout, absl::Seconds(kStuckStepFactor * expected_s));
}

Status Scheduler::Audit() const {
  RETURN_IF_ERROR(queue_.Audit(std::ssize(sequences_) - std::ssize(running_.sequences())));
  std::vector<int> holders(pool_.size());
  const auto count = [&](const BlockPin& pin) { ++holders[pin.id()]; };
  for (const EngineJob* job : running_.jobs()) job->kv.ForEachPin(count);
  for (const QueuedStep& step : steps_) std::ranges::for_each(step.copy_sources, count);
  transfers_.ForEachPin(count);
  return pool_.Audit(holders);
}

}  // namespace rekindle
