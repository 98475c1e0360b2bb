#include "tools/simulate/simulated_volume.h"

#include <algorithm>

namespace rekindle {
namespace {

// The time that a walk takes for each file. It is an assumption, and less than an operation's
// latency because NFS sends the attributes of many files with a folder's listing.
constexpr Nanos kWalkTimePerFile = 100'000;

}  // namespace

SimulatedMount::SimulatedMount(SimulationContext& context, SimulatedVolume& volume, int node,
                               int64_t file_bytes)
    : context_(context),
      volume_(volume),
      agent_name_(fmt::format("{:x}", node)),
      file_bytes_(file_bytes) {}

std::optional<FileUse> SimulatedMount::Open(const BlockKey& key) {
  job_time_ += latency_;
  const SimulatedVolume::File* file = volume_.Find(key, job_time_);
  if (file == nullptr) return std::nullopt;
  return FileUse{file_bytes_, file->used, file->wanted_until};
}

void SimulatedMount::SetTimes(const BlockKey& key, absl::Time used, absl::Time wanted_until) {
  job_time_ += latency_;
  if (SimulatedVolume::File* file = volume_.Find(key, job_time_)) {
    file->used = used;
    file->wanted_until = wanted_until;
  }
}

// The link is reserved as of the job's start, because its reservations must come in order of time.
Status SimulatedMount::Transfer() {
  const Nanos now = context_.clock.now();
  job_time_ += link_.Reserve(now, block_time_) - now + context_.Stall();
  if (!context_.Happens(context_.faults.failed_transfer)) return OkStatus();
  return Unavailable("a simulated transfer failed");
}

Status SimulatedMount::Read(const BlockKey& key, std::span<std::byte> /*block*/) {
  return Open(key) ? Transfer() : NotFound("the volume lacks the block");
}

Status SimulatedMount::Create(const BlockKey& key, std::span<const std::byte> /*block*/,
                              absl::Time used, absl::Time wanted_until) {
  job_time_ += latency_;
  RETURN_IF_ERROR(Transfer());
  // If two nodes write a block at once, it can be read as soon as either has finished.
  const SimulatedVolume::File written = {used, wanted_until, job_time_};
  SimulatedVolume::File& file = volume_.ShardOf(key).try_emplace(key, written).first->second;
  file.complete_at = std::min(file.complete_at, job_time_);
  return OkStatus();
}

Status SimulatedMount::Remove(const StoredFile& file) {
  job_time_ += latency_;
  volume_.ShardOf(file.key).erase(file.key);
  return OkStatus();
}

Status SimulatedMount::Prepare() {
  job_time_ += latency_;
  return OkStatus();
}

std::vector<std::string> SimulatedMount::ListNotes(Status& /*status*/) {
  job_time_ += latency_;
  std::vector<std::string> names;
  names.reserve(volume_.notes.size());
  for (const auto& [name, text] : volume_.notes) names.push_back(name);
  return names;
}

StatusOr<std::string> SimulatedMount::ReadNote(const std::string& name) {
  job_time_ += latency_;
  const auto note = volume_.notes.find(name);
  if (note == volume_.notes.end()) return NotFound("there is no note {}", name);
  return note->second;
}

Status SimulatedMount::WriteNote(const std::string& name, std::string_view text) {
  job_time_ += latency_;
  volume_.notes[name] = text;
  return OkStatus();
}

void SimulatedMount::RemoveNote(const std::string& name) {
  job_time_ += latency_;
  volume_.notes.erase(name);
}

Status SimulatedMount::BeginWalk() {
  job_time_ += latency_;
  listed_shard_ = -1;
  return OkStatus();
}

bool SimulatedMount::WalkStep(int shard, absl::FunctionRef<void(const WalkedFile&)> found,
                              Status& /*status*/) {
  const SimulatedVolume::Shard& files = volume_.shards[shard];
  if (std::exchange(listed_shard_, shard) != shard) {
    listed_.clear();
    if (files.empty()) return false;
    job_time_ += latency_;
    for (const auto& [key, file] : files) listed_.push_back(key);
    // The table's own order differs from run to run.
    std::ranges::sort(listed_, {}, &BlockKey::Short);
    return true;
  }
  if (listed_.empty()) return false;
  job_time_ += kWalkTimePerFile;
  const auto entry = files.find(listed_.back());
  listed_.pop_back();
  if (entry == files.end()) return true;
  const auto& [key, file] = *entry;
  found({key, 0, {file_bytes_, file.used, file.wanted_until}, file.complete_at > job_time_});
  return true;
}

}  // namespace rekindle
