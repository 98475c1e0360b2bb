#pragma once

#include <optional>

#include "core/generator.h"
#include "engine/kv/sequence_kv.h"
#include "engine/scheduler/scheduler_plan.h"

namespace rekindle {

struct TenantState;

// Something that takes a slot and blocks of an engine on a tenant's behalf. A job is either a
// Sequence, which generates tokens, or a prefetch, which only loads blocks and needs no more state
// than this.
struct EngineJob {
  RequestId id = 0;
  int priority = 0;               // Lower goes first, but only within a tenant.
  TenantState* tenant = nullptr;  // It outlives the job.
  DeviceTime* account = nullptr;  // The tenant's total. It outlives the job.
  SequenceKv kv;
  Usage usage{};
  std::optional<PeerPrefix> peer{};  // Another agent that may hold the prefix.
  // A token position that makes a preempted job advance between preemptions: until kv.planned()
  // reaches it, VictimOfClaim() preempts the job only to even out the tenants' shares. It is zero
  // at first, and each preemption sets it past the furthest that the job has come: by one block, or
  // by the tokens that it must compute again for want of a checkpoint if those are more.
  int protected_until_token = 0;
};

}  // namespace rekindle
