#include "agent/cache/shared/shared_quota.h"

#include <algorithm>
#include <functional>
#include <sstream>
#include <utility>

#include "core/base/status.h"
#include "core/base/units.h"

namespace rekindle {
namespace {

constexpr std::string_view kNobody = "-";

// Counts come from files that anybody may have damaged. This bound keeps their sums from
// overflowing.
bool IsCount(int64_t value) { return value >= 0 && value < int64_t{1} << 60; }

// Reads "NAME NUMBER".
bool ReadCount(std::istream& in, std::string_view name, int64_t& value) {
  std::string word;
  return in >> word >> value && word == name && IsCount(value);
}

// Adds `value` to a heap that keeps the `most` values with the earliest `time`.
template <typename T>
void KeepEarliest(std::vector<T>& heap, const T& value, absl::Time T::*time, size_t most) {
  heap.push_back(value);
  std::ranges::push_heap(heap, {}, time);
  if (heap.size() <= most) return;
  std::ranges::pop_heap(heap, {}, time);
  heap.pop_back();
}

}  // namespace

int64_t AllowanceBytes(int64_t quota_bytes, int64_t file_bytes, int writers) {
  return std::max(4 * file_bytes, std::min(4 * kGiB, quota_bytes / 16 / std::max(4, writers)));
}

std::string WriterTally::Encode() const {
  return fmt::format("written {}\ncleared {}\n", written_bytes, cleared_bytes);
}

std::optional<WriterTally> WriterTally::Decode(std::string_view text) {
  std::istringstream in{std::string(text)};
  WriterTally tally;
  const bool whole = ReadCount(in, "written", tally.written_bytes) &&
                     ReadCount(in, "cleared", tally.cleared_bytes);
  return whole ? std::optional(tally) : std::nullopt;
}

std::string GcLease::Encode() const {
  std::string text = fmt::format("holder {}\nbeat {}\nused {}\nturnover-ms {}\n",
                                 holder.empty() ? kNobody : holder, renewals, usage.used_bytes,
                                 absl::ToInt64Milliseconds(turnover));
  for (const auto& [writer, bytes] : usage.cleared_bytes) {
    text += fmt::format("cleared {} {}\n", bytes, writer);
  }
  return text;
}

std::optional<GcLease> GcLease::Decode(std::string_view text) {
  std::istringstream in{std::string(text)};
  GcLease lease;
  std::string word;
  int64_t turnover_ms = 0;
  if (!(in >> word >> lease.holder) || word != "holder" || !ReadCount(in, "beat", lease.renewals) ||
      !ReadCount(in, "used", lease.usage.used_bytes) ||
      !ReadCount(in, "turnover-ms", turnover_ms)) {
    return std::nullopt;
  }
  lease.turnover = absl::Milliseconds(turnover_ms);
  if (lease.holder == kNobody) lease.holder.clear();
  for (int64_t bytes = 0; ReadCount(in, "cleared", bytes) && in >> word;) {
    lease.usage.cleared_bytes[word] = bytes;
  }
  return lease;
}

bool LeaseObserver::MayHold(const GcLease& lease, absl::Time now, bool stopping) {
  if (!since_ || lease.holder != holder_ || lease.renewals != renewals_) {
    has_changed_ = since_.has_value();
    since_ = now;
  }
  holder_ = lease.holder;
  renewals_ = lease.renewals;
  const absl::Duration patience = has_changed_ && !stopping ? lease_time_ : lease_time_ * 0.3;
  return holder_.empty() || holder_ == self_ || now - *since_ >= patience;
}

GcPlanner::GcPlanner(VolumeUsage inherited, absl::Duration lease_time, size_t max_victims)
    : lease_time_(lease_time),
      max_victims_(max_victims),
      usage_(std::move(inherited)),
      used_bytes_(usage_.used_bytes) {
  for (const auto& [name, bytes] : usage_.cleared_bytes) writers_[name].counted_bytes = bytes;
}

std::vector<std::string> GcPlanner::Count(const std::map<std::string, WriterTally>& tallies,
                                          absl::Time now) {
  for (const auto& [name, tally] : tallies) {
    Writer& writer = writers_[name];
    // A writer that was forgotten while it was idle knows how much of its tally was counted before.
    writer.counted_bytes = std::max(writer.counted_bytes, tally.cleared_bytes);
    const int64_t new_bytes = tally.written_bytes - writer.counted_bytes;
    if (new_bytes <= 0) continue;
    writer.counted_bytes = tally.written_bytes;
    writer.last_write = last_write_ = now;
    written_since_walk_ = true;
    used_bytes_ += new_bytes;
    // A walk in progress may miss these files. If it does not, the next walk corrects the count.
    walked_bytes_ += new_bytes;
  }
  std::vector<std::string> idle;
  for (auto& [name, writer] : writers_) {
    if (!writer.last_write) writer.last_write = now;
    if (now - *writer.last_write >= 6 * lease_time_) idle.push_back(name);
  }
  for (const std::string& name : idle) writers_.erase(name);
  return idle;
}

// Walks are spaced so that they take a hundredth of the time on an idle volume and a tenth on a
// busy one. They come sooner if the list of victims runs short.
bool GcPlanner::WantsWalk(int64_t quota_bytes, absl::Time now) const {
  if (shard_) return false;
  if (!walk_ended_ || limits_changed_) return true;
  const absl::Duration rested = now - *walk_ended_;
  if (more_than_victims_ && victims_.size() < max_victims_ / 2) return true;
  if (more_than_expiring_ && expiring_.empty()) return true;
  if (written_since_walk_ && rested >= 10 * walk_time_) return true;
  if (used_bytes_ > quota_bytes) {
    // The count may include a file twice. So if walks are quick, a new one corrects the count
    // before any file is removed.
    if (written_since_walk_ && (victims_.empty() || walk_time_ < lease_time_ / 100)) return true;
    if (victims_.empty() && rested >= walk_time_) return true;
  }
  return rested >= std::max(lease_time_ / 2, 100 * walk_time_);
}

void GcPlanner::BeginWalk(absl::Time now) {
  shard_ = 0;
  walk_began_ = now;
  walked_files_ = 0;
  walked_bytes_ = 0;
  written_since_walk_ = false;
  limits_changed_ = false;
  ForgetRemoved();
}

void GcPlanner::ForgetRemoved() {
  if (removed_.empty()) return;
  std::erase_if(victims_, [&](const StoredFile& file) { return WasRemoved(file); });
  std::erase_if(expiring_, [&](const Expiring& one) { return WasRemoved(one.file); });
  removed_.clear();
}

void GcPlanner::SawBlock(const StoredFile& file, absl::Time expiry) {
  walked_bytes_ += file.size_bytes;
  ++walked_files_;
  KeepEarliest(oldest_, file, &StoredFile::used, max_victims_);
  if (expiry == absl::InfiniteFuture()) return;
  KeepEarliest(soonest_, {file, expiry}, &Expiring::expiry, max_victims_ / 4);
}

void GcPlanner::EndShard(absl::Time now) {
  if (++*shard_ < kShards) return;
  shard_.reset();
  walk_ended_ = now;
  walk_time_ = now - walk_began_;
  used_bytes_ = std::max<int64_t>(0, walked_bytes_);
  victims_ = std::exchange(oldest_, {});
  more_than_victims_ = victims_.size() == max_victims_;
  expiring_ = std::exchange(soonest_, {});
  more_than_expiring_ = expiring_.size() == max_victims_ / 4;
  ForgetRemoved();
  std::ranges::sort(expiring_, std::greater(), &Expiring::expiry);
  mean_file_bytes_.reset();
  if (walked_files_ > 0) mean_file_bytes_ = used_bytes_ / static_cast<int64_t>(walked_files_);
  younger_victims_ = victims_.size() - std::min(victims_.size(), walked_files_ / 2);
  std::ranges::sort(victims_, std::greater(), &StoredFile::used);
}

std::optional<StoredFile> GcPlanner::TakeVictim(int64_t quota_bytes) {
  while (!victims_.empty() && WasRemoved(victims_.back())) victims_.pop_back();
  // A recent chain may have grown since the walk. Removing what was then its end would leave a gap
  // in its middle, so the younger victims wait for the next walk.
  if (written_since_walk_ && victims_.size() <= younger_victims_) victims_.clear();
  if (victims_.empty() || used_bytes_ <= quota_bytes) return std::nullopt;
  const StoredFile victim = victims_.back();
  victims_.pop_back();
  return victim;
}

std::optional<StoredFile> GcPlanner::TakeExpired(absl::Time now) {
  while (!expiring_.empty() && WasRemoved(expiring_.back().file)) expiring_.pop_back();
  if (expiring_.empty() || expiring_.back().expiry > now) return std::nullopt;
  const StoredFile file = expiring_.back().file;
  expiring_.pop_back();
  return file;
}

void GcPlanner::Removed(const StoredFile& file) {
  used_bytes_ = std::max<int64_t>(0, used_bytes_ - file.size_bytes);
  removed_.emplace(file.space, file.key);
  if (shard_ && file.key.bytes[0] < *shard_) walked_bytes_ -= file.size_bytes;
}

const VolumeUsage& GcPlanner::ClearTallies(int64_t quota_bytes) {
  if (used_bytes_ > quota_bytes) return usage_;
  usage_ = {used_bytes_, {}};
  for (const auto& [name, writer] : writers_) usage_.cleared_bytes[name] = writer.counted_bytes;
  return usage_;
}

}  // namespace rekindle
