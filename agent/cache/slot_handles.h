// The blocks that TieredCache hands to engines. Each wraps one slot of host memory, and gives the
// slot back when it is destroyed, which may happen on any thread.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "core/base/event_loop.h"
#include "engine/block_store.h"

namespace rekindle {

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

}  // namespace rekindle
