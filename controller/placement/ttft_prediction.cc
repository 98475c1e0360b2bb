#include "controller/placement/ttft_prediction.h"

#include <algorithm>
#include <cmath>

namespace rekindle {
namespace {

// An engine runs its cheapest waiting request first, but takes this much off a request's cost for
// each second that it has waited. That reduction is called credit.
constexpr double kCreditPerSecondWaited = 0.15;

// Returns the part of `backlog_s` that a request which costs `own_s` does not overtake. `longest_s`
// is the largest part of the backlog that belongs to one request.
double SecondsAhead(double own_s, double backlog_s, double longest_s) {
  if (longest_s <= own_s) return backlog_s;
  const double others_s = std::max(0.0, backlog_s - longest_s);
  return others_s <= own_s ? others_s : 0;
}

// Returns the number of steps until the batch has a free slot. It assumes that the running requests
// release their slots at an even rate, over the steps that one answer takes.
double StepsUntilAPlace(const EngineLoad& engine) {
  const int short_places = std::max(0, engine.running + engine.waiting + 1 - engine.max_running);
  return engine.expected_output_tokens * short_places / engine.max_running;
}

}  // namespace

double PredictTtftSeconds(const RequestCost& cost, const EngineLoad& engine, double age_s) {
  const double own_s = cost.transfer_s + cost.compute_s;
  const double decode_s = std::max(engine.decode_step_s, engine.step_time.fixed_s);
  const double prefill_budget_s = engine.prefill_budget_s;
  if (prefill_budget_s <= 0) return engine.backlog_s + own_s + decode_s;
  const double prefill_share = prefill_budget_s / (prefill_budget_s + decode_s);

  // The reported backlog began to shrink when the steps that were queued at the time ended. Part of
  // what is left is in the steps that are queued now, which no request can overtake.
  const double done_s = std::max(0.0, age_s - engine.queued_steps * decode_s) * prefill_share;
  const double backlog_s = std::max(0.0, engine.backlog_s - done_s);
  const double queued_s =
      std::min(backlog_s, std::max(0.0, engine.queued_steps - 0.5) * prefill_budget_s);
  const double left_s = backlog_s - queued_s;

  // The requests in the queue have waited about as long as the queue takes to clear, and have
  // earned credit for that.
  const double credit_s = kCreditPerSecondWaited * left_s / prefill_share;
  const double ahead_s =
      SecondsAhead(own_s + credit_s, left_s, std::min(engine.longest_prefill_s, left_s));
  const double steps =
      std::max(std::ceil((ahead_s + cost.compute_s) / prefill_budget_s),
               StepsUntilAPlace(engine) + std::ceil(cost.compute_s / prefill_budget_s));
  return queued_s + ahead_s + own_s + (engine.queued_steps + steps) * decode_s;
}

}  // namespace rekindle
