#pragma once

#include <deque>
#include <span>

#include "tools/simulate/shared_volume.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// One node's link to the shared volume. Reads go first, and writes fill the time between them.
class SharedLink {
 public:
  SharedLink(SimulationContext& world, SharedVolume& volume) : world_(world), volume_(volume) {}

  Link Describe() const;
  // When a block that is asked for now will have arrived.
  Nanos Read();
  // Writes what the volume lacks of a finished request's blocks: all of it or, if the link is
  // behind, none. A share of each chain would be useless past its first gap.
  void Write(std::span<const BlockKey> keys);
  void SlowDown(int factor) { block_time_ *= factor; }

 private:
  void WriteNext();

  SimulationContext& world_;
  SharedVolume& volume_;
  FifoResource link_;
  Nanos block_time_ = world_.BlockTime(world_.hardware.shared_rate);
  std::deque<BlockKey> unwritten_;  // While there are any, a call of WriteNext() is due.
};

}  // namespace rekindle
