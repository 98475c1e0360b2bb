#include "agent/cache/tiered_cache.h"

#include <algorithm>
#include <future>
#include <mutex>
#include <span>
#include <utility>

#include "agent/cache/cache_core.h"
#include "agent/cache/cache_reporter.h"
#include "agent/cache/closable_executor.h"
#include "agent/cache/files/disk_executor.h"
#include "agent/cache/pending_replies.h"
#include "agent/cache/remote_executor.h"
#include "agent/cache/slot_handles.h"
#include "core/base/clock.h"
#include "core/base/log.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace rekindle {
namespace {

constexpr absl::Duration kShutdownGrace = absl::Seconds(1);
// The loop cannot cancel a timer, so timers that are set for distant times would pile up.
constexpr absl::Duration kLongestSleep = absl::Minutes(1);

bool SameLink(const Link& a, const Link& b) {
  return a.bytes_per_s == b.bytes_per_s && a.queued_bytes == b.queued_bytes && a.usable == b.usable;
}

template <typename T>
bool ReadyWithin(const std::future<T>& future, absl::Duration timeout) {
  // wait_for() adds the timeout to a clock, which a longer one could overflow.
  const absl::Duration bounded = std::min(timeout, absl::Hours(24 * 365));
  return future.wait_for(absl::ToChronoNanoseconds(bounded)) == std::future_status::ready;
}

}  // namespace

// Feeds events to the CacheCore and carries out its plans, all on one event loop. Other threads
// reach the driver only through an Inbox.
class TieredCache::Driver {
 public:
  // Sends events to the driver from any thread. A copy may outlive the driver, as one on a hung
  // disk's thread does. Its events are then dropped, so `driver` is never dereferenced.
  struct Inbox {
    // Runs `event(driver, now)` on the loop. A burst of events is followed by one plan.
    template <typename Event>
    void Send(Event event) const {
      executor->Post([self = driver, event = std::move(event)]() mutable {
        event(*self, self->Now());
        self->PlanSoon();
      });
    }

    std::shared_ptr<ClosableExecutor> executor;
    Driver* driver = nullptr;
  };

  Driver(const CacheOptions& options, std::unique_ptr<HostMemory> memory, Metrics& metrics,
         Observer observer, Recall recall)
      : limits_(LimitsOf(options)),
        memory_(std::move(memory)),
        observer_(std::move(observer)),
        recall_(std::move(recall)),
        core_(limits_, options.predictions, options.lease_time),
        reporter_(metrics, limits_, DistinctFolders(options)),
        disks_(options, limits_),
        remote_(options, limits_, clock_offset_) {
    REKINDLE_CHECK((memory_ ? std::ssize(memory_->bytes()) : 0) >= MemoryBytes(options));
    WarnOfTiersTooSmall(options, limits_);
    links_ = core_.links(Now());
    inbox_.Send([](Driver&, absl::Time) {});  // This empty event brings about the first plan.
  }

  ~Driver() {
    inbox_.executor->Close();
    loop_.Stop();
    const absl::Duration grace = std::min(kShutdownGrace, limits_.deadline);
    const bool disks_ended = disks_.Stop(grace);
    if (remote_.Stop(grace) && disks_ended) return;
    LogWarning("{} cache: stopping without waiting for a disk that does not answer",
               disks_ended ? "shared" : "NVMe");
    // The memory is leaked on purpose, because the hung disk may yet write to it.
    [[maybe_unused]] const auto* kept = memory_.release();
#ifdef __SANITIZE_ADDRESS__
    __lsan_ignore_object(kept);
#endif
  }

 private:
  friend class TieredCache;

  // Gives a time that can be compared with the times of files but, unlike the system's, never
  // jumps.
  absl::Time Now() const { return MonotonicNow() + clock_offset_; }

  std::span<std::byte> SlotBytes(int slot) {
    if (slot < 0) return {};
    return memory_->bytes().subspan(slot * PaddedBytes(limits_.block_bytes), limits_.block_bytes);
  }

  void PlanSoon() {
    if (!std::exchange(plan_posted_, true)) loop_.Post([this] { Plan(); });
  }

  void Plan() {
    plan_posted_ = false;
    const absl::Time now = Now();
    CorePlan plan = core_.Plan(now, expected_loads());
    for (SharedJob& job : plan.shared_jobs) Start(std::move(job));
    for (DiskJob& job : plan.jobs) Start(std::move(job));
    for (RemoteJob& job : plan.remote_jobs) Start(std::move(job));
    for (const BlockKey& key : plan.recalls) RecallBlock(key);
    // The metrics and the observer come before the answers, so that a caller who gets an answer
    // finds them up to date.
    reporter_.Report(core_, plan, now);
    Observe(std::move(plan.changes), core_.links(now));
    for (LookupAnswer& answer : plan.lookups) lookups_.Reply(answer.call, std::move(answer.prefix));
    for (const SlotAnswer& answer : plan.loads) loads_.Reply(answer.call, Loaded(answer));
    for (const SlotAnswer& answer : plan.stores) stores_.Reply(answer.call, Reserved(answer));
    if (on_saved_ && core_.shared_writer()->left()) {
      std::exchange(on_saved_, std::nullopt)->set_value();
    }
    if (core_.disks_settled()) {
      for (std::promise<void>& flush : std::exchange(flushes_, {})) flush.set_value();
    }
    if (plan.plan_again) PlanSoon();
    WakeBy(std::min(plan.wake_at, now + kLongestSleep), now);
  }

  ExpectedLoads expected_loads() {
    const std::lock_guard lock(links_mutex_);
    return expected_loads_;
  }

  void WakeBy(absl::Time time, absl::Time now) {
    if (time >= timer_at_) return;
    timer_at_ = time;
    loop_.PostAfter(time - now, [this, time] {
      if (time != timer_at_) return;  // An earlier timer took its place.
      timer_at_ = absl::InfiniteFuture();
      inbox_.Send([](Driver&, absl::Time) {});
    });
  }

  void Observe(std::vector<BlockChange> changes, const PerTier<Link>& links) {
    std::unique_lock lock(links_mutex_);
    links_ = links;
    lock.unlock();
    const bool same =
        std::ranges::equal(std::exchange(observed_links_, links).values, links.values, SameLink);
    if (observer_ && !(changes.empty() && same)) observer_(std::move(changes), links);
  }

  // The recall ends when the last engine lets go of its copy of `until_offered`.
  void RecallBlock(const BlockKey& key) {
    const std::shared_ptr<void> until_offered(nullptr, [inbox = inbox_, key](void*) {
      inbox.Send([key](Driver& self, absl::Time) { self.core_.RecallFinished(key); });
    });
    if (recall_) recall_(key, until_offered);
  }

  std::unique_ptr<LoadedBlock> Loaded(const SlotAnswer& answer) {
    if (!answer.slot) return nullptr;
    const int slot = *answer.slot;
    return std::make_unique<LoadedSlot>(SlotBytes(slot), answer.source, [inbox = inbox_, slot] {
      inbox.Send([slot](Driver& self, absl::Time) { self.core_.EndLoad(slot); });
    });
  }

  std::unique_ptr<ReservedBlock> Reserved(const SlotAnswer& answer) {
    if (!answer.slot) return nullptr;
    const int slot = *answer.slot;
    return std::make_unique<ReservedSlot>(SlotBytes(slot), [inbox = inbox_, slot](bool filled) {
      inbox.Send([=](Driver& self, absl::Time now) { self.core_.EndStore(slot, filled, now); });
    });
  }

  void Start(DiskJob job) {
    const std::span<std::byte> slot = SlotBytes(job.slot);
    auto found = [inbox = inbox_, id = job.id](std::vector<StoredFile> files) {
      inbox.Send([id, files = std::move(files)](Driver& self, absl::Time now) {
        self.core_.DiskFound(id, files, now);
      });
      return !inbox.executor->closed();
    };
    auto done = [inbox = inbox_, id = job.id, disk = job.disk](Status status) {
      inbox.Send([id, disk, status = std::move(status)](Driver& self, absl::Time now) {
        self.FinishDiskJob(id, disk, status, now);
      });
    };
    disks_.Start(std::move(job), slot, std::move(found), std::move(done));
  }

  void FinishDiskJob(JobId job, int disk, const Status& status, absl::Time now) {
    std::optional<CacheFault> fault;
    if (!status.ok()) {
      fault = FaultOf(status);
      reporter_.Explain({*fault, disk}, Message(status), now);
    }
    core_.DiskFinished(job, fault, now);
  }

  void Start(RemoteJob job) {
    const std::span<std::byte> slot = SlotBytes(job.slot);
    auto done = [inbox = inbox_, id = job.id](RemoteResult result) {
      inbox.Send([id, result = std::move(result)](Driver& self, absl::Time now) mutable {
        self.core_.RemoteFinished(id, std::move(result), now);
      });
    };
    remote_.Start(std::move(job), slot, std::move(done));
  }

  void Start(SharedJob job) {
    const std::span<std::byte> slot = SlotBytes(job.slot);
    auto done = [inbox = inbox_, id = job.id](SharedResult result) {
      inbox.Send([id, result = std::move(result)](Driver& self, absl::Time now) mutable {
        self.core_.SharedFinished(id, std::move(result), now);
      });
    };
    remote_.Start(std::move(job), slot, std::move(done));
  }

  const CacheLimits limits_;
  const absl::Duration clock_offset_ = absl::Now() - MonotonicNow();
  std::unique_ptr<HostMemory> memory_;
  Observer observer_;
  PerTier<Link> observed_links_;
  Recall recall_;
  CacheCore core_;
  CacheReporter reporter_;
  DiskExecutor disks_;
  RemoteExecutor remote_;

  // The engines' threads use the two members that this mutex guards.
  std::mutex links_mutex_;
  PerTier<Link> links_;  // The links as of the last plan.
  ExpectedLoads expected_loads_{limits_.block_bytes};

  PendingReplies<StoredPrefix> lookups_;
  PendingReplies<std::unique_ptr<LoadedBlock>> loads_;
  PendingReplies<std::unique_ptr<ReservedBlock>> stores_;
  std::vector<std::promise<void>> flushes_;
  std::optional<std::promise<void>> on_saved_;  // FinishSaving() waits for this.
  bool plan_posted_ = false;
  absl::Time timer_at_ = absl::InfiniteFuture();

  EventLoop loop_{"cache"};
  const Inbox inbox_ = {std::make_shared<ClosableExecutor>(loop_), this};
};

int64_t TieredCache::MemoryBytes(const CacheOptions& options) {
  return LimitsOf(options).slots * PaddedBytes(options.block_bytes);
}

TieredCache::TieredCache(const CacheOptions& options, std::unique_ptr<HostMemory> memory,
                         Metrics& metrics, Observer observer, Recall recall)
    : driver_(std::make_unique<Driver>(options, std::move(memory), metrics, std::move(observer),
                                       std::move(recall))) {}

TieredCache::~TieredCache() = default;

void TieredCache::Lookup(std::vector<BlockKey> keys, std::string tenant,
                         std::optional<PeerPrefix> peer, Executor& reply_on,
                         absl::AnyInvocable<void(StoredPrefix)> done) {
  driver_->inbox_.Send([keys = std::move(keys), tenant = std::move(tenant), peer = std::move(peer),
                        &reply_on, done = std::move(done)](Driver& driver, absl::Time now) mutable {
    const CallId call =
        driver.core_.Lookup(std::move(keys), std::move(tenant), std::move(peer), now);
    driver.lookups_.Add(call, reply_on, std::move(done));
  });
}

void TieredCache::Load(const BlockKey& key, SourceHint where, Executor& reply_on,
                       absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done) {
  driver_->inbox_.Send([key, where = std::move(where), &reply_on, done = std::move(done)](
                           Driver& driver, absl::Time now) mutable {
    driver.loads_.Add(driver.core_.Load(key, std::move(where), now), reply_on, std::move(done));
  });
}

void TieredCache::LoadLocal(const BlockKey& key, Executor& reply_on,
                            absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done) {
  driver_->inbox_.Send(
      [key, &reply_on, done = std::move(done)](Driver& driver, absl::Time now) mutable {
        driver.loads_.Add(driver.core_.LoadLocal(key, now), reply_on, std::move(done));
      });
}

void TieredCache::Store(const BlockKey& key, bool to_disk, Executor& reply_on,
                        absl::AnyInvocable<void(std::unique_ptr<ReservedBlock>)> done) {
  driver_->inbox_.Send(
      [key, to_disk, &reply_on, done = std::move(done)](Driver& driver, absl::Time now) mutable {
        driver.stores_.Add(driver.core_.Store(key, to_disk, now), reply_on, std::move(done));
      });
}

void TieredCache::Touch(PrefixUse use) {
  driver_->inbox_.Send(
      [use = std::move(use)](Driver& driver, absl::Time now) { driver.core_.Touch(use, now); });
}

void TieredCache::Prefetch(PrefetchSource source, std::vector<BlockKey> keys) {
  driver_->inbox_.Send([source, keys = std::move(keys)](Driver& driver, absl::Time now) mutable {
    driver.core_.Prefetch(source, std::move(keys), now);
  });
}

void TieredCache::OnDevice(std::span<const BlockChange> changes) {
  if (changes.empty() || !driver_->core_.tracks_devices()) return;
  driver_->inbox_.Send(
      [changes = std::vector(changes.begin(), changes.end())](Driver& driver, absl::Time now) {
        driver.core_.OnDevice(changes, now);
      });
}

PerTier<Link> TieredCache::links() const {
  const std::lock_guard lock(driver_->links_mutex_);
  return driver_->expected_loads_.AddTo(driver_->links_);
}

void TieredCache::ExpectLoads(const PerTier<int>& change) {
  const std::lock_guard lock(driver_->links_mutex_);
  driver_->expected_loads_.Add(change);
}

void TieredCache::BeginSaving() {
  driver_->inbox_.Send([](Driver& driver, absl::Time now) { driver.core_.BeginSaving(now); });
}

std::optional<SaveReport> TieredCache::FinishSaving(absl::Duration timeout) {
  BeginSaving();
  if (driver_->limits_.shared_quota_bytes == 0) return std::nullopt;
  std::promise<void> on_saved;
  const std::future<void> has_saved = on_saved.get_future();
  driver_->inbox_.Send([on_saved = std::move(on_saved)](Driver& driver, absl::Time) mutable {
    driver.on_saved_ = std::move(on_saved);
    driver.core_.shared_writer()->LeaveWhenSaved();
  });
  const bool in_time = ReadyWithin(has_saved, timeout);

  std::promise<SaveReport> report;
  std::future<SaveReport> reported = report.get_future();
  driver_->inbox_.Send([report = std::move(report)](Driver& driver, absl::Time) mutable {
    driver.core_.shared_writer()->Leave();
    report.set_value(driver.core_.shared_writer()->saved());
  });
  SaveReport saved = reported.get();
  if (saved.obstacle.empty()) saved.obstacle = in_time ? "they could not be read" : "time ran out";
  return saved;
}

bool TieredCache::Flush(absl::Duration timeout) {
  std::promise<void> flush;
  const std::future<void> flushed = flush.get_future();
  driver_->inbox_.Send([flush = std::move(flush)](Driver& driver, absl::Time) mutable {
    driver.flushes_.push_back(std::move(flush));
  });
  return ReadyWithin(flushed, timeout);
}

}  // namespace rekindle
