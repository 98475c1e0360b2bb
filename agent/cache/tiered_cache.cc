#include "agent/cache/tiered_cache.h"

#include <algorithm>
#include <future>
#include <mutex>
#include <span>
#include <utility>

#include "agent/cache/cache_reporter.h"
#include "agent/cache/closable_executor.h"
#include "agent/cache/files/file_store.h"
#include "agent/cache/files/io_thread_pool.h"
#include "agent/cache/pending_replies.h"
#include "agent/cache/prefetch/prefetcher.h"
#include "agent/cache/remote_executor.h"
#include "agent/cache/shared/shared_writer.h"
#include "agent/cache/tiers/device_index.h"
#include "agent/cache/tiers/nvme_saver.h"
#include "agent/cache/tiers/tier_planner.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/units.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace rekindle {
namespace {

constexpr absl::Duration kShutdownGrace = absl::Seconds(1);
// A timer cannot be cancelled, so those for distant times would pile up.
constexpr absl::Duration kLongestSleep = absl::Minutes(1);

void WarnOfTiersTooSmall(const CacheOptions& options, const CacheLimits& limits) {
  if (options.host_bytes > 0 && !limits.host_tier) {
    LogWarning("the host cache is off: {} is less than one block, {}",
               FormatSize(options.host_bytes), FormatSize(PaddedBytes(limits.block_bytes)));
  }
  if (options.nvme_bytes > 0 && !options.nvme_dirs.empty() && limits.disks == 0) {
    LogWarning("the NVMe cache is off: {} is less than one block, {}, for each folder",
               FormatSize(options.nvme_bytes), FormatSize(limits.file_bytes));
  }
  if (options.shared_bytes > 0 && !options.shared_dir.empty() && limits.shared_quota_bytes == 0) {
    LogWarning("the shared cache is off: {} is less than one block, {}",
               FormatSize(options.shared_bytes), FormatSize(limits.file_bytes));
  }
}

bool SameLink(const Link& a, const Link& b) {
  return a.bytes_per_s == b.bytes_per_s && a.queued_bytes == b.queued_bytes && a.usable == b.usable;
}

template <typename T>
bool ReadyWithin(const std::future<T>& future, absl::Duration timeout) {
  // Any longer could overflow the clock that it is added to.
  const absl::Duration bounded = std::min(timeout, absl::Hours(24 * 365));
  return future.wait_for(absl::ToChronoNanoseconds(bounded)) == std::future_status::ready;
}

class LoadedSlot final : public LoadedBlock {
 public:
  LoadedSlot(std::span<const std::byte> bytes, Tier source, Task give_back)
      : bytes_(bytes), source_(source), give_back_(std::move(give_back)) {}
  ~LoadedSlot() override { give_back_(); }

  std::span<const std::byte> bytes() const override { return bytes_; }
  Tier source() const override { return source_; }

 private:
  std::span<const std::byte> bytes_;
  Tier source_;
  Task give_back_;
};

class ReservedSlot final : public ReservedBlock {
 public:
  ReservedSlot(std::span<std::byte> bytes, absl::AnyInvocable<void(bool filled)> give_back)
      : bytes_(bytes), give_back_(std::move(give_back)) {}
  ~ReservedSlot() override { give_back_(filled_); }

  std::span<std::byte> bytes() override { return bytes_; }
  void MarkFilled() override { filled_ = true; }

 private:
  std::span<std::byte> bytes_;
  absl::AnyInvocable<void(bool)> give_back_;
  bool filled_ = false;
};

Status RunJob(const DiskJob& job, FileStore& store, std::span<std::byte> slot,
              FileStore::BatchFound found) {
  Status status;
  std::vector<StoredFile> existing;
  switch (job.kind) {
    case DiskJob::Kind::kList:
      return store.List(found);
    case DiskJob::Kind::kRead:
      return store.Read(job.files.front().key, slot);
    case DiskJob::Kind::kWrite:
      return store.Write(job.files.front().key, slot, job.files.front().used);
    case DiskJob::Kind::kProbe:
      for (const StoredFile& file : job.files) {
        if (const auto described = store.Find(file.key)) existing.push_back(*described);
      }
      found(std::move(existing));
      break;
    case DiskJob::Kind::kRemove:
      for (const StoredFile& file : job.files) status.Update(store.Remove(file));
      break;
    case DiskJob::Kind::kRestamp:
      for (const StoredFile& file : job.files) store.Restamp(file);
      break;
  }
  return status;
}

}  // namespace

// Feeds events to the ledger and carries out its plans, all on one loop. Other threads reach it
// only through the mailbox, so a pointer to it that they hold is never followed once it is gone.
class TieredCache::Driver {
 public:
  Driver(const CacheOptions& options, std::unique_ptr<HostMemory> memory, Metrics& metrics,
         Observer observer, Recall recall)
      : limits_(LimitsOf(options)),
        memory_(std::move(memory)),
        observer_(std::move(observer)),
        recall_(std::move(recall)),
        ledger_(limits_),
        prefetcher_(limits_, options.predictions, ledger_),
        disk_saver_(limits_, ledger_),
        reporter_(metrics, limits_, DistinctFolders(options)),
        pool_(limits_.disks * limits_.disk_jobs),
        remote_(options, limits_, clock_offset_) {
    REKINDLE_CHECK((memory_ ? std::ssize(memory_->bytes()) : 0) >= MemoryBytes(options));
    WarnOfTiersTooSmall(options, limits_);
    const BlockNamespace space = {options.model_digest, options.kv_format, options.block_bytes};
    for (const std::filesystem::path& folder : DistinctFolders(options)) {
      stores_.push_back(std::make_shared<FileStore>(folder, space));
    }
    if (limits_.shared_quota_bytes > 0) writer_.emplace(limits_, options.lease_time, ledger_);
    links_ = ledger_.links(Now());
    Send([](Driver&, absl::Time) {});
  }

  ~Driver() {
    mailbox_->Close();
    loop_.Stop();
    const absl::Duration grace = std::min(kShutdownGrace, limits_.deadline);
    const bool disks_ended = pool_.Stop(grace);
    if (remote_.Stop(grace) && disks_ended) return;
    LogWarning("{} cache: stopping without waiting for a disk that does not answer",
               disks_ended ? "shared" : "NVMe");
    [[maybe_unused]] const auto* kept = memory_.release();  // The disk may yet write to it.
#ifdef __SANITIZE_ADDRESS__
    __lsan_ignore_object(kept);
#endif
  }

  // Runs `event(driver, now)` on the loop. A burst of events is followed by one plan.
  template <typename Event>
  void Send(Event event) {
    Send(*mailbox_, this, std::move(event));
  }

 private:
  friend class TieredCache;

  template <typename Event>
  static void Send(ClosableExecutor& mailbox, Driver* driver, Event event) {
    mailbox.Post([driver, event = std::move(event)]() mutable {
      event(*driver, driver->Now());
      driver->PlanSoon();
    });
  }

  void PlanSoon() {
    if (!std::exchange(plan_posted_, true)) loop_.Post([this] { Plan(); });
  }

  // Comparable with the times of files, yet it never jumps.
  absl::Time Now() const { return MonotonicNow() + clock_offset_; }

  std::span<std::byte> SlotBytes(int slot) {
    if (slot < 0) return {};
    return memory_->bytes().subspan(slot * PaddedBytes(limits_.block_bytes), limits_.block_bytes);
  }

  void Plan() {
    plan_posted_ = false;
    const absl::Time now = Now();
    const absl::Time writer_wakes_at = writer_ ? PlanWrites(now) : absl::InfiniteFuture();
    const absl::Time prefetcher_wakes_at = PlanPrefetches(now);
    disk_saver_.Plan(now);
    CachePlan plan = ledger_.Plan(now);
    for (DiskJob& job : plan.jobs) Start(std::move(job));
    for (RemoteJob& job : plan.remote_jobs) Start(std::move(job));
    for (const BlockKey& key : plan.recalls) RecallBlock(key);
    // Whoever gets an answer finds the metrics and the observer up to date.
    reporter_.Report(ledger_, plan.errors, now);
    reporter_.Report(plan.remote_errors, now);
    reporter_.Report(prefetcher_);
    Observe(std::move(plan.changes), ledger_.links(now));
    for (LookupAnswer& answer : plan.lookups) lookups_.Reply(answer.call, std::move(answer.prefix));
    for (const SlotAnswer& answer : plan.loads) {
      if (const auto prefetch = prefetches_.extract(answer.call)) {
        prefetcher_.Fetched(prefetch.mapped(), answer.slot);
        PlanSoon();
      } else if (disk_saver_.TakeLoad(answer, now) || (writer_ && writer_->TakeLoad(answer))) {
        PlanSoon();
      } else {
        loads_.Reply(answer.call, Loaded(answer));
      }
    }
    for (const SlotAnswer& answer : plan.stores) reservations_.Reply(answer.call, Reserved(answer));
    if (disk_saver_.wants_plan()) PlanSoon();
    if (disk_saver_.idle() && ledger_.settled()) {
      for (std::promise<void>& flush : std::exchange(flushes_, {})) flush.set_value();
    }
    WakeBy(std::min({plan.wake_at, writer_wakes_at, prefetcher_wakes_at, now + kLongestSleep}),
           now);
  }

  absl::Time PlanPrefetches(absl::Time now) {
    const PrefetchPlan plan =
        prefetcher_.Plan([&] { return WithExpected(ledger_.links(now)); }, now);
    for (const int slot : plan.ended) ledger_.EndLoad(slot);
    for (const BlockKey& key : plan.loads) {
      prefetches_[ledger_.Prefetch(key, now, prefetcher_.LastUse(key))] = key;
    }
    return plan.wake_at;
  }

  PerTier<Link> WithExpected(PerTier<Link> links) {
    const std::lock_guard lock(links_mutex_);
    for (const Tier tier : {Tier::kNvme, Tier::kShared, Tier::kPeer}) {
      links[tier].queued_bytes += expected_reads_[tier] * limits_.block_bytes;
    }
    return links;
  }

  absl::Time PlanWrites(absl::Time now) {
    SharedPlan plan = writer_->Plan(now);
    for (SharedJob& job : plan.jobs) Start(std::move(job));
    reporter_.Report(*writer_);
    reporter_.Report(plan.errors, now);
    if (on_left_ && writer_->left()) std::exchange(on_left_, std::nullopt)->set_value();
    return plan.wake_at;
  }

  // Whether the node has a tier that outlasts it.
  bool can_save() const { return limits_.disks > 0 || limits_.shared_quota_bytes > 0; }

  void SaveAll(absl::Time now) {
    if (!can_save()) return;
    saving_ = true;
    const std::vector<StoredFile> files =
        devices_.InSavingOrder(ledger_.Contents(), now - limits_.max_age);
    disk_saver_.SaveAll(files);
    if (writer_) writer_->SaveAll(files);
  }

  void OnDevice(std::span<const BlockChange> changes, absl::Time now) {
    prefetcher_.OnDevice(changes, now);
    if (can_save()) devices_.Apply(changes, now);
    if (!saving_) return;
    for (const BlockChange& change : changes) {
      if (!change.held) continue;
      disk_saver_.SaveNew({.key = change.key, .used = now});
      if (writer_) writer_->SaveNew({.key = change.key, .used = now});
    }
  }

  void RecallBlock(const BlockKey& key) {
    const std::shared_ptr<void> until_offered(nullptr, [this, mailbox = mailbox_, key](void*) {
      Send(*mailbox, this, [key](Driver& self, absl::Time) { self.ledger_.Recalled(key); });
    });
    if (recall_) recall_(key, until_offered);
  }

  void WakeBy(absl::Time time, absl::Time now) {
    if (time >= timer_at_) return;
    timer_at_ = time;
    loop_.PostAfter(time - now, [this, time] {
      if (time != timer_at_) return;  // An earlier timer took its place.
      timer_at_ = absl::InfiniteFuture();
      Send([](Driver&, absl::Time) {});
    });
  }

  void Observe(std::vector<BlockChange> changes, const PerTier<Link>& links) {
    std::unique_lock lock(links_mutex_);
    links_ = links;
    lock.unlock();
    const bool same =
        std::ranges::equal(std::exchange(observed_, links).values, links.values, SameLink);
    if (observer_ && !(changes.empty() && same)) observer_(std::move(changes), links);
  }

  std::unique_ptr<LoadedBlock> Loaded(const SlotAnswer& answer) {
    if (!answer.slot) return nullptr;
    const int slot = *answer.slot;
    return std::make_unique<LoadedSlot>(
        SlotBytes(slot), answer.source, [this, mailbox = mailbox_, slot] {
          Send(*mailbox, this, [slot](Driver& self, absl::Time) { self.ledger_.EndLoad(slot); });
        });
  }

  std::unique_ptr<ReservedBlock> Reserved(const SlotAnswer& answer) {
    if (!answer.slot) return nullptr;
    const int slot = *answer.slot;
    return std::make_unique<ReservedSlot>(
        SlotBytes(slot), [this, mailbox = mailbox_, slot](bool filled) {
          Send(*mailbox, this, [slot, filled](Driver& self, absl::Time now) {
            self.ledger_.EndStore(slot, filled, now);
          });
        });
  }

  void Start(DiskJob job) {
    const std::shared_ptr<FileStore> store = stores_[job.disk];
    const std::span<std::byte> slot = SlotBytes(job.slot);
    pool_.Run([this, mailbox = mailbox_, store, slot, job = std::move(job)] {
      const JobId id = job.id;
      Status status = RunJob(job, *store, slot, [&](std::vector<StoredFile> files) {
        Send(*mailbox, this, [id, files = std::move(files)](Driver& self, absl::Time now) {
          self.ledger_.Found(id, files, now);
        });
        return !mailbox->closed();
      });
      Send(*mailbox, this,
           [id, disk = job.disk, status = std::move(status)](Driver& self, absl::Time now) {
             self.Finish(id, disk, status, now);
           });
    });
  }

  void Start(RemoteJob job) {
    const std::span<std::byte> slot = SlotBytes(job.slot);
    auto done = [this, mailbox = mailbox_, id = job.id](RemoteResult result) {
      Send(*mailbox, this, [id, result = std::move(result)](Driver& self, absl::Time now) mutable {
        self.ledger_.RemoteFinished(id, std::move(result), now);
      });
    };
    remote_.Start(std::move(job), slot, std::move(done));
  }

  void Start(SharedJob job) {
    const std::span<std::byte> slot = SlotBytes(job.slot);
    auto done = [this, mailbox = mailbox_, id = job.id](SharedResult result) {
      Send(*mailbox, this, [id, result = std::move(result)](Driver& self, absl::Time now) mutable {
        self.writer_->Finished(id, std::move(result), now);
      });
    };
    remote_.Start(std::move(job), slot, std::move(done));
  }

  void Finish(JobId job, int disk, const Status& status, absl::Time now) {
    std::optional<CacheFault> fault;
    if (!status.ok()) {
      fault = FaultOf(status);
      reporter_.Explain({*fault, disk}, Message(status), now);
    }
    ledger_.Finished(job, fault, now);
  }

  const CacheLimits limits_;
  const absl::Duration clock_offset_ = absl::Now() - MonotonicNow();
  std::unique_ptr<HostMemory> memory_;
  Observer observer_;
  PerTier<Link> observed_;
  Recall recall_;
  std::mutex links_mutex_;
  PerTier<Link> links_;  // As of the last plan.
  PerTier<int64_t> expected_reads_;
  TierPlanner ledger_;
  Prefetcher prefetcher_;
  absl::flat_hash_map<CallId, BlockKey> prefetches_;
  DeviceIndex devices_;
  NvmeSaver disk_saver_;
  bool saving_ = false;
  std::optional<SharedWriter> writer_;  // If there is a shared volume.
  CacheReporter reporter_;
  std::vector<std::shared_ptr<FileStore>> stores_;
  IoThreadPool pool_;
  RemoteExecutor remote_;

  PendingReplies<StoredPrefix> lookups_;
  PendingReplies<std::unique_ptr<LoadedBlock>> loads_;
  PendingReplies<std::unique_ptr<ReservedBlock>> reservations_;
  std::vector<std::promise<void>> flushes_;
  std::optional<std::promise<void>> on_left_;
  bool plan_posted_ = false;
  absl::Time timer_at_ = absl::InfiniteFuture();

  EventLoop loop_{"cache"};
  const std::shared_ptr<ClosableExecutor> mailbox_ = std::make_shared<ClosableExecutor>(loop_);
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
  driver_->Send([keys = std::move(keys), tenant = std::move(tenant), peer = std::move(peer),
                 &reply_on, done = std::move(done)](Driver& driver, absl::Time now) mutable {
    driver.lookups_.Add(
        driver.ledger_.Lookup(std::move(keys), now, std::move(peer), std::move(tenant)), reply_on,
        std::move(done));
  });
}

void TieredCache::Load(const BlockKey& key, SourceHint where, Executor& reply_on,
                       absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done) {
  driver_->Send([key, where = std::move(where), &reply_on, done = std::move(done)](
                    Driver& driver, absl::Time now) mutable {
    driver.loads_.Add(driver.ledger_.Load(key, now, std::move(where)), reply_on, std::move(done));
    driver.prefetcher_.OnLoad(key);
  });
}

void TieredCache::LoadLocal(const BlockKey& key, Executor& reply_on,
                            absl::AnyInvocable<void(std::unique_ptr<LoadedBlock>)> done) {
  driver_->Send([key, &reply_on, done = std::move(done)](Driver& driver, absl::Time now) mutable {
    driver.loads_.Add(driver.ledger_.LoadLocal(key, now), reply_on, std::move(done));
  });
}

void TieredCache::Store(const BlockKey& key, bool to_disk, Executor& reply_on,
                        absl::AnyInvocable<void(std::unique_ptr<ReservedBlock>)> done) {
  driver_->Send([key, to_disk, &reply_on, done = std::move(done)](Driver& driver,
                                                                  absl::Time now) mutable {
    driver.reservations_.Add(driver.ledger_.Store(key, now, to_disk), reply_on, std::move(done));
  });
}

void TieredCache::Touch(PrefixUse visit) {
  driver_->Send([visit = std::move(visit)](Driver& driver, absl::Time now) {
    const ReuseUpdate lesson = driver.ledger_.Touch(visit, now);
    driver.prefetcher_.OnVisit(visit, lesson, now);
    driver.devices_.Touch(visit.keys, now);
    if (driver.writer_) driver.writer_->Add(visit.keys, lesson.forecast, now);
  });
}

void TieredCache::Prefetch(PrefetchSource source, std::vector<BlockKey> keys) {
  driver_->Send([source, keys = std::move(keys)](Driver& driver, absl::Time now) mutable {
    driver.prefetcher_.Ask(source, std::move(keys), now);
  });
}

void TieredCache::OnDevice(std::span<const BlockChange> changes) {
  const bool matters = driver_->can_save() || driver_->prefetcher_.predicts();
  if (changes.empty() || !matters) return;
  driver_->Send([changes = std::vector(changes.begin(), changes.end())](
                    Driver& driver, absl::Time now) { driver.OnDevice(changes, now); });
}

PerTier<Link> TieredCache::links() const {
  std::unique_lock lock(driver_->links_mutex_);
  const PerTier<Link> links = driver_->links_;
  lock.unlock();
  return driver_->WithExpected(links);
}

void TieredCache::ExpectLoads(const PerTier<int>& change) {
  const std::lock_guard lock(driver_->links_mutex_);
  for (const Tier tier : kTiers) driver_->expected_reads_[tier] += change[tier];
}

void TieredCache::BeginSaving() {
  driver_->Send([](Driver& driver, absl::Time now) { driver.SaveAll(now); });
}

std::optional<SaveReport> TieredCache::FinishSaving(absl::Duration timeout) {
  BeginSaving();
  if (driver_->limits_.shared_quota_bytes == 0) return std::nullopt;
  std::promise<void> left;
  const std::future<void> has_left = left.get_future();
  driver_->Send([left = std::move(left)](Driver& driver, absl::Time) mutable {
    driver.on_left_ = std::move(left);
    driver.writer_->LeaveWhenSaved();
  });
  const bool in_time = ReadyWithin(has_left, timeout);

  std::promise<SaveReport> report;
  std::future<SaveReport> reported = report.get_future();
  driver_->Send([report = std::move(report)](Driver& driver, absl::Time) mutable {
    driver.writer_->Leave();
    report.set_value(driver.writer_->saved());
  });
  SaveReport saved = reported.get();
  if (saved.obstacle.empty()) saved.obstacle = in_time ? "they could not be read" : "time ran out";
  return saved;
}

bool TieredCache::Flush(absl::Duration timeout) {
  std::promise<void> flush;
  const std::future<void> flushed = flush.get_future();
  driver_->Send([flush = std::move(flush)](Driver& driver, absl::Time) mutable {
    driver.flushes_.push_back(std::move(flush));
  });
  return ReadyWithin(flushed, timeout);
}

}  // namespace rekindle
