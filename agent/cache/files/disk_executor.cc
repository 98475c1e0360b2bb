#include "agent/cache/files/disk_executor.h"

#include <utility>

namespace rekindle {
namespace {

Status RunDiskJob(const DiskJob& job, FileStore& store, std::span<std::byte> slot,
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
    case DiskJob::Kind::kUpdateTimes:
      for (const StoredFile& file : job.files) store.UpdateTime(file);
      break;
  }
  return status;
}

}  // namespace

DiskExecutor::DiskExecutor(const CacheOptions& options, const CacheLimits& limits)
    : pool_(limits.disks * limits.disk_jobs) {
  for (const std::filesystem::path& folder : DistinctFolders(options)) {
    stores_.push_back(std::make_shared<FileStore>(folder, NamespaceOf(options)));
  }
}

void DiskExecutor::Start(DiskJob job, std::span<std::byte> slot, Found found,
                         std::function<void(Status)> done) {
  const std::shared_ptr<FileStore> store = stores_[job.disk];
  pool_.Run([store, job = std::move(job), slot, found = std::move(found), done = std::move(done)] {
    done(RunDiskJob(job, *store, slot, found));
  });
}

}  // namespace rekindle
