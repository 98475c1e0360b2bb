#include "engine/loop/engine.h"

#include <algorithm>
#include <utility>

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/pool_sizing.h"
#include "engine/loop/calibration.h"

namespace rekindle {

class Engine::Stream final : public Generation {
 public:
  Stream(Engine& engine, RequestId id) : engine_(engine), id_(id) {}
  ~Stream() override {
    engine_.loop_.Post([&engine = engine_, id = id_] {
      engine.scheduler_.Cancel(id);
      engine.PlanSoon();
    });
  }

 private:
  Engine& engine_;
  const RequestId id_;
};

StatusOr<std::unique_ptr<Engine>> Engine::Start(SchedulerOptions options, const KvLayout& layout,
                                                std::unique_ptr<Backend> backend, BlockStore* store,
                                                Observer observer) {
  options.shape = layout.shape();
  options.block_bytes = layout.page_bytes();
  if (const int64_t least = LeastPoolPages(options.shape, kBlockTokens); options.blocks < least) {
    return InvalidArgument(
        "the device cache has {} pages, but this model needs {} for its first block; raise "
        "--device-cache",
        options.blocks, least);
  }
  options.pipeline_depth = backend->pipeline_depth();
  options.has_store = store != nullptr;
  std::unique_ptr<Engine> engine(
      new Engine(options, layout, std::move(backend), store, std::move(observer)));
  RETURN_IF_ERROR(
      engine->Calibrate(options.shape, std::min(options.max_step_tokens, options.context_tokens)));
  // Nothing is posted yet, so the loop is not touching the scheduler.
  SchedulerPlan nothing;
  engine->Publish(nothing);
  return engine;
}

Engine::Engine(const SchedulerOptions& options, const KvLayout& layout,
               std::unique_ptr<Backend> backend, BlockStore* store, Observer observer)
    : name_(options.engine_name),
      vocab_(options.vocab),
      backend_(std::move(backend)),
      store_(store),
      observer_(std::move(observer)),
      scheduler_(options),
      loop_(options.engine_name) {
  if (store != nullptr) {
    mover_.emplace(*backend_, *store, loop_, layout, static_cast<Listener&>(*this));
  }
}

Engine::~Engine() {
  ShutAndWait(absl::InfiniteDuration());
  loop_.Stop();
  backend_.reset();  // Its threads post to the loop, so they must end before the loop is destroyed.
}

void Engine::ShutAndWait(absl::Duration timeout) {
  std::promise<void> idle;
  const std::future<void> done = idle.get_future();
  ShutDown();
  loop_.Post([this, idle = std::move(idle)]() mutable {
    on_idle_ = std::move(idle);
    PlanSoon();
  });
  // A longer time could overflow the clock that it is added to.
  done.wait_for(absl::ToChronoNanoseconds(std::min(timeout, absl::Hours(24 * 365))));
}

void Engine::StoreAgain(const BlockKey& key, std::shared_ptr<void> until_offered) {
  loop_.Post([this, key, until_offered = std::move(until_offered)] {
    scheduler_.StoreAgain(key);
    PlanSoon();
    // This empty task keeps `until_offered` until the plan that makes the offer has run.
    loop_.Post([until_offered] {});
  });
}

void Engine::ReadAccount(std::function<void(const DeviceTotals&)> done) {
  loop_.Post([this, done = std::move(done)] { done(scheduler_.Account(MonotonicNow())); });
}

void Engine::ShutDown() {
  loop_.Post([this] {
    scheduler_.ShutDown(Unavailable("the server is shutting down"));
    PlanSoon();
  });
}

Status Engine::Calibrate(const CacheShape& shape, int max_tokens) {
  const auto time_step = [&](int tokens) -> StatusOr<absl::Duration> {
    Step step;
    step.slices.push_back(CalibrationSlice(shape, tokens));
    std::promise<Status> promise;
    std::future<Status> result = promise.get_future();
    const absl::Time start = MonotonicNow();
    backend_->Run(std::move(step), [promise = std::move(promise)](const auto& sampled) mutable {
      promise.set_value(sampled.status());
    });
    RETURN_IF_ERROR(WithContext(result.get(), name_ + " failed its first step"));
    return MonotonicNow() - start;
  };
  ASSIGN_OR_RETURN(const auto times, TimeFirstSteps(max_tokens, time_step));
  for (const auto& [tokens, took] : times) scheduler_.Calibrate(StepWork().Add(0, tokens), took);
  return OkStatus();
}

std::unique_ptr<Generation> Engine::Generate(GenerateRequest request, EventSink sink) {
  // The prompt is hashed on the caller's thread, so that a long one does not delay a step.
  std::vector<BlockKey> keys;
  ExtendBlockKeys(request.tenant, request.salt, request.prompt, keys);
  const RequestId id = ++last_id_;
  loop_.Post([this, id, request = std::move(request), keys = std::move(keys),
              sink = std::move(sink)]() mutable {
    sinks_.emplace(id, std::move(sink));
    scheduler_.Add(id, std::move(request), std::move(keys), MonotonicNow());
    PlanSoon();
  });
  return std::make_unique<Stream>(*this, id);
}

void Engine::OnLoad(TransferId id, std::optional<Tier> source) {
  scheduler_.OnLoad(id, source);
  PlanSoon();
}

void Engine::OnStore(TransferId id) {
  scheduler_.OnStore(id);
  PlanSoon();
}

void Engine::OnDeviceError(const Status& error) {
  if (std::exchange(broken_, true)) return;
  LogError("{} is out of service: {}", name_, Message(error));
  if (mover_) mover_->Halt();
  scheduler_.ShutDown(Unavailable("{} is out of service: {}", name_, Message(error)));
}

void Engine::PlanSoon() {
  if (std::exchange(plan_is_due_, true)) return;
  loop_.Post([this] { PlanNow(); });
}

void Engine::PlanNow() {
  plan_is_due_ = false;
  if (mover_) scheduler_.SetLinks(mover_->link_to_device(), store_->links());
  SchedulerPlan plan = scheduler_.NextPlan(MonotonicNow());
  step_deadline_ = absl::ToChronoNanoseconds(scheduler_.step_deadline() - absl::UnixEpoch());
  if (plan.step) {
    RunStep(*std::move(plan.step));
    if (scheduler_.can_queue_step()) PlanSoon();
  }
  for (MaskRequest& mask : plan.masks) ComputeMask(std::move(mask));
  if (plan.plan_again && std::exchange(plan_again_, *plan.plan_again) != *plan.plan_again) {
    loop_.PostAfter(plan_again_ - MonotonicNow(), [this] { PlanSoon(); });
  }
  for (StoreLookup& lookup : plan.lookups) {
    store_->Lookup(std::move(lookup.keys), std::move(lookup.tenant), std::move(lookup.peer), loop_,
                   [this, id = lookup.request](StoredPrefix stored) {
                     scheduler_.OnLookup(id, std::move(stored), MonotonicNow());
                     PlanSoon();
                   });
  }
  if (store_ != nullptr) store_->ExpectLoads(plan.expected_loads);
  for (const BlockTransfer& load : plan.loads) mover_->Load(load);
  for (HostPrefetch& prefetch : plan.prefetches)
    store_->Prefetch(prefetch.source, std::move(prefetch.keys));
  for (const BlockTransfer& store : plan.stores) mover_->Store(store);
  for (PrefixUse& use : plan.touches) store_->Touch(std::move(use));
  Publish(plan);
  if (on_idle_ && scheduler_.idle()) std::exchange(on_idle_, std::nullopt)->set_value();
}

void Engine::RunStep(Step step) {
  backend_->Run(std::move(step), [this](StatusOr<std::vector<SampledToken>> sampled) {
    loop_.Post([this, sampled = std::move(sampled), end = MonotonicNow()]() mutable {
      if (!sampled.ok()) OnDeviceError(sampled.status());
      scheduler_.OnStep(std::move(sampled), end);
      PlanSoon();
    });
  });
}

void Engine::ComputeMask(MaskRequest request) {
  const std::string tenant = request.tenant;
  // The queue needs no bound, since a request asks for one mask at a time.
  REKINDLE_CHECK(mask_workers_.TryPost(tenant, 0, [this, request = std::move(request)] {
    const std::shared_ptr<TokenConstraint> constraint = request.constraint.lock();
    if (constraint == nullptr) return;
    StatusOr<std::vector<uint32_t>> mask = std::vector<uint32_t>((vocab_ + 31) / 32);
    if (Status status = constraint->Allow(request.generated, *mask); !status.ok()) mask = status;
    loop_.Post([this, id = request.request, mask = std::move(mask)]() mutable {
      scheduler_.OnMask(id, std::move(mask));
      PlanSoon();
    });
  }));
}

void Engine::Publish(SchedulerPlan& plan) {
  observer_({.load = scheduler_.DescribeLoad(MonotonicNow()),
             .changes = std::move(plan.changes),
             .to_device = mover_ ? mover_->to_device() : LinkTraffic(),
             .to_host = mover_ ? mover_->to_host() : LinkTraffic(),
             .checkpoints = scheduler_.checkpoint_totals()});
  for (auto& [id, event] : plan.events) {
    const bool last =
        std::holds_alternative<Finished>(event) || std::holds_alternative<Failed>(event);
    sinks_.at(id)(std::move(event));
    if (last) sinks_.erase(id);
  }
}

}  // namespace rekindle
