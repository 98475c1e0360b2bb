#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/event_loop.h"
#include "core/base/work_queue.h"
#include "core/generator.h"
#include "core/report.h"
#include "engine/backend.h"
#include "engine/block_store.h"
#include "engine/loop/block_mover.h"
#include "engine/scheduler/scheduler.h"

namespace rekindle {

struct EngineStatus {
  EngineLoad load;
  std::vector<BlockChange> changes;  // The device tier's changes since the last status.
  LinkTraffic to_device;
  LinkTraffic to_host;
  CheckpointTotals checkpoints{};
};

// Runs a Scheduler's plans on a Backend and a BlockStore, from a thread of its own. After a device
// error it fails every request and reports itself not ready.
class Engine final : public Generator, private BlockMover::Listener {
 public:
  // An observer is called on the engine's thread whenever something has happened, and before any
  // request hears of it. So whoever has seen a stream's event can rely on a status that includes
  // it.
  using Observer = std::function<void(EngineStatus)>;

  // Starts an engine, after timing a few steps so that the cost model has rates from the first
  // request on. `store` may be null. It and the backend's device must outlive the engine.
  // `layout` is that of the backend's model. The options' `shape`, `block_bytes`, `pipeline_depth`
  // and `has_store` are overwritten.
  static StatusOr<std::unique_ptr<Engine>> Start(SchedulerOptions options, const KvLayout& layout,
                                                 std::unique_ptr<Backend> backend,
                                                 BlockStore* store, Observer observer);
  // Fails the requests in progress, and waits until finished blocks have reached the store.
  ~Engine() override;

  std::unique_ptr<Generation> Generate(GenerateRequest request, EventSink sink) override;

  // Fails the requests in progress, and all later ones. Thread-safe.
  void ShutDown();
  // Calls `done`, on the engine's thread, with each tenant's device time so far. Thread-safe.
  void ReadAccount(std::function<void(const DeviceTotals&)> done);
  // Whether a step is long overdue. Thread-safe, and it works even if that step blocks the engine's
  // thread.
  bool IsStuck(absl::Time now) const {
    return now - absl::UnixEpoch() > absl::FromChrono(step_deadline_.load());
  }
  // Calls ShutDown(), and waits up to `timeout` for the finished blocks to reach the store.
  void ShutAndWait(absl::Duration timeout);
  // Offers the store a block again, if the device has it. It keeps a copy of `until_offered` until
  // then, so that the pointer's deleter tells the caller when all engines are done. Thread-safe.
  void StoreAgain(const BlockKey& key, std::shared_ptr<void> until_offered);

 private:
  class Stream;

  Engine(const SchedulerOptions& options, const KvLayout& layout, std::unique_ptr<Backend> backend,
         BlockStore* store, Observer observer);
  Status Calibrate(const CacheShape& shape, int max_tokens);

  void OnLoad(TransferId id, std::optional<Tier> source) override;
  void OnStore(TransferId id) override;
  void OnDeviceError(const Status& error) override;

  // Plans once the tasks that are already posted have run, so that a burst of arrivals shares a
  // step.
  void PlanSoon();
  void PlanNow();
  void RunStep(Step step);
  void ComputeMask(MaskRequest request);
  void Publish(SchedulerPlan& plan);

  const std::string name_;
  const int vocab_;
  std::unique_ptr<Backend> backend_;
  BlockStore* const store_;
  const Observer observer_;
  std::atomic<RequestId> last_id_ = 0;
  std::atomic<std::chrono::nanoseconds> step_deadline_ = std::chrono::nanoseconds::max();

  // Only the thread of `loop_` uses the members from here on.
  Scheduler scheduler_;
  std::optional<BlockMover> mover_;  // This is set if there is a store.
  absl::flat_hash_map<RequestId, EventSink> sinks_;
  bool plan_is_due_ = false;
  absl::Time plan_again_;  // The latest time that a timer has been set for.
  bool broken_ = false;
  std::optional<std::promise<void>> on_idle_;
  EventLoop loop_;
  // A tenant's masks take one thread at a time, so a costly schema slows only that tenant. The
  // tasks post to the loop, so this is declared last and destroyed first.
  WorkQueue mask_workers_{{.name = "masks", .threads = 1, .spare_threads = 3}};
};

}  // namespace rekindle
