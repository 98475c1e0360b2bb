#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "core/generator.h"
#include "net/cluster/protocol.h"

namespace rekindle::cluster {

// Holds the token counts for one agent until that agent has confirmed them. It outlasts sessions,
// so a lost connection loses no count. Thread-safe.
class TokenCountOutbox final : public TokenCounter {
 public:
  void CountPrompt(const std::string& tenant, const Usage& usage) override;
  void CountOutput(const std::string& tenant, int64_t tokens) override;
  void Flush() override;

  // `on_due` is called, on any thread, when counts should be sent without waiting for a heartbeat.
  void SetOnDue(std::function<void()> on_due);
  bool is_due() const;
  bool empty() const;

  // Returns the batch to send, if there is one. It stays the same until Confirm().
  std::optional<Counts> Batch();
  void Confirm();

 private:
  mutable std::mutex mutex_;
  Counts pending_;
  bool pending_is_due_ = false;
  std::optional<Counts> unconfirmed_;
  std::function<void()> on_due_;
};

}  // namespace rekindle::cluster
