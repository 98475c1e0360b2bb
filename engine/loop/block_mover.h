#pragma once

#include <cstdint>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "core/base/event_loop.h"
#include "core/tier.h"
#include "engine/backend.h"
#include "engine/block_store.h"
#include "engine/program/kv_layout.h"
#include "engine/scheduler/scheduler_plan.h"

namespace rekindle {

// The totals for one direction of the link between host memory and the device.
struct LinkTraffic {
  int64_t bytes = 0;
  double busy_s = 0;
};

// Carries out a plan's loads and stores by copying between the BlockStore and the Backend, and
// measures the link between them. Only the engine's loop may call it, and it calls its listener
// there.
class BlockMover {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnLoad(TransferId id, std::optional<Tier> source) = 0;
    virtual void OnStore(TransferId id) = 0;
    // This is called before the OnLoad() or OnStore() of the transfer that failed.
    virtual void OnDeviceError(const Status& error) = 0;
  };

  BlockMover(Backend& backend, BlockStore& store, Executor& loop, const KvLayout& layout,
             Listener& listener);

  void Load(const BlockTransfer& transfer);
  void Store(const BlockTransfer& transfer);

  // After this no copy is started: loads miss and stores are dropped.
  void Halt() { halted_ = true; }

  Link link_to_device() const;
  const LinkTraffic& to_device() const { return to_device_.traffic; }
  const LinkTraffic& to_host() const { return to_host_.traffic; }

 private:
  struct Direction {
    LinkTraffic traffic;
    int in_flight = 0;
    absl::Time last_end = absl::InfinitePast();
    double block_s = 0;  // A moving average of one copy's time.
  };

  // Returns the callback for a copy that starts now. That callback calls `done` on the loop, with
  // true if the copy succeeded.
  Backend::CopyDone Track(Direction& direction, absl::AnyInvocable<void(bool)> done);

  Backend& backend_;
  BlockStore& store_;
  Executor& loop_;
  const KvLayout layout_;
  const int64_t block_bytes_;
  Listener& listener_;
  Direction to_device_;
  Direction to_host_;
  bool halted_ = false;
};

}  // namespace rekindle
