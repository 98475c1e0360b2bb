#include "engine/loop/block_mover.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/base/clock.h"

namespace rekindle {

BlockMover::BlockMover(Backend& backend, BlockStore& store, Executor& loop, const KvLayout& layout,
                       Listener& listener)
    : backend_(backend),
      store_(store),
      loop_(loop),
      layout_(layout),
      block_bytes_(layout.page_bytes()),
      listener_(listener) {
  to_device_.block_s = to_host_.block_s = static_cast<double>(block_bytes_) / Link().bytes_per_s;
}

void BlockMover::Load(const BlockTransfer& transfer) {
  store_.Load(
      transfer.key, transfer.hint, loop_, [this, transfer](std::unique_ptr<LoadedBlock> block) {
        if (block == nullptr || halted_) return listener_.OnLoad(transfer.id, std::nullopt);
        const std::span<const std::byte> bytes = block->bytes();
        auto done = [this, id = transfer.id, block = std::move(block)](bool copied) mutable {
          const Tier source = std::exchange(block, nullptr)->source();
          listener_.OnLoad(id, copied ? std::optional(source) : std::nullopt);
        };
        backend_.CopyToDevice(bytes, transfer.block, Track(to_device_, std::move(done)));
      });
}

void BlockMover::Store(const BlockTransfer& transfer) {
  store_.Store(transfer.key, transfer.to_disk, loop_,
               [this, transfer](std::unique_ptr<ReservedBlock> block) {
                 if (block == nullptr || halted_) return listener_.OnStore(transfer.id);
                 const std::span<std::byte> bytes = block->bytes();
                 auto done = [this, id = transfer.id, kind = transfer.kind,
                              block = std::move(block)](bool copied) mutable {
                   // No step writes the end of a page, so it may still hold another tenant's data.
                   std::ranges::fill(
                       block->bytes().subspan(layout_.UsedBytes(kind.group, kind.page)),
                       std::byte{0});
                   if (copied) block->MarkFilled();
                   block.reset();
                   listener_.OnStore(id);
                 };
                 backend_.CopyToHost(transfer.block, bytes, Track(to_host_, std::move(done)));
               });
}

Backend::CopyDone BlockMover::Track(Direction& direction, absl::AnyInvocable<void(bool)> done) {
  ++direction.in_flight;
  return [this, &direction, start = MonotonicNow(), done = std::move(done)](Status status) mutable {
    loop_.Post([this, &direction, start, end = MonotonicNow(), status = std::move(status),
                done = std::move(done)]() mutable {
      --direction.in_flight;
      if (!status.ok()) {
        listener_.OnDeviceError(status);
        return done(false);
      }
      const absl::Time unblocked = std::max(start, direction.last_end);
      const double seconds = std::max(0.0, absl::ToDoubleSeconds(end - unblocked));
      direction.last_end = end;
      direction.traffic.bytes += block_bytes_;
      direction.traffic.busy_s += seconds;
      // A copy's time is capped, so that one which a step or the operating system held up does not
      // make the link look slow.
      direction.block_s += (std::min(seconds, 4 * direction.block_s) - direction.block_s) / 16;
      done(true);
    });
  };
}

Link BlockMover::link_to_device() const {
  return {.bytes_per_s = static_cast<double>(block_bytes_) / to_device_.block_s,
          .queued_bytes = to_device_.in_flight * block_bytes_};
}

}  // namespace rekindle
