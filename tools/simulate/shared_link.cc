#include "tools/simulate/shared_link.h"

namespace rekindle {
namespace {

constexpr Nanos kMaxWriteBacklog = 4'000'000'000;
// A read waits behind the writes in flight.
constexpr int kWritesInFlight = 4;

}  // namespace

Link SharedLink::Describe() const {
  Link link = world_.Describe(link_, block_time_);
  link.usable = volume_.enabled();
  return link;
}

Nanos SharedLink::Read() {
  return link_.Reserve(world_.timeline.now(), block_time_) +
         ToNanos(world_.hardware.shared_latency);
}

void SharedLink::Write(std::span<const BlockKey> keys) {
  if (!volume_.enabled() || std::ssize(unwritten_) * block_time_ > kMaxWriteBacklog) return;
  const bool was_idle = unwritten_.empty();
  for (const BlockKey& key : keys) {
    if (!volume_.Use(key)) unwritten_.push_back(key);
  }
  if (was_idle) WriteNext();
}

void SharedLink::WriteNext() {
  // Another request or node may have written them meanwhile.
  while (!unwritten_.empty() && volume_.Holds(unwritten_.front())) unwritten_.pop_front();
  if (unwritten_.empty()) return;
  VirtualClock& timeline = world_.timeline;
  if (const Nanos reads = link_.Backlog(timeline.now()); reads > 0) {
    return timeline.After(reads, [this] { WriteNext(); });
  }
  const int count = static_cast<int>(std::min<int64_t>(kWritesInFlight, std::ssize(unwritten_)));
  timeline.At(link_.Reserve(timeline.now(), count * block_time_), [this, count] {
    for (int i = 0; i < count; ++i, unwritten_.pop_front()) volume_.Add(unwritten_.front());
    WriteNext();
  });
}

}  // namespace rekindle
