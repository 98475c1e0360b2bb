// Replays copies of a trace. Load is raised by adding copies and never by compressing time, which
// would inflate cache hits. The first copy keeps the trace's times. The others are shifted later at
// random, and rows that pass the trace's end wrap around to its start. Each copy has its own text,
// and so has the part of it that wrapped. Otherwise a session's late turns, now at the start, would
// fill the cache for its early ones.
#include <algorithm>
#include <cstdlib>

#include "absl/container/flat_hash_map.h"
#include "tools/workload/request_source.h"

namespace rekindle {
namespace {

// Each kind of random choice has a seed of its own, which Name() derives from one of these.
enum Purpose : uint64_t { kContent, kWrappedContent, kShift, kSample, kJitter, kOwnText };

// When one row of one copy is sent, and with which text.
struct Replay {
  absl::Duration time;
  uint64_t content = 0;  // Replays share prefixes only if this is equal.
};

class TraceSource : public RequestSource {
 public:
  explicit TraceSource(const WorkloadSpec& spec)
      : trace_(spec.trace),
        rows_(trace_->rows),
        seed_(spec.seed),
        next_turn_(rows_.size(), -1),
        first_turn_(rows_.size()) {
    for (int row = 0; row < std::ssize(rows_); ++row) {
      const int previous = rows_[row].previous_turn;
      if (previous >= 0) next_turn_[previous] = row;
      first_turn_[row] = previous >= 0 ? first_turn_[previous] : row;
    }
    for (int copy = 0; copy < spec.load; ++copy) AddCopy(copy, spec.load - copy);
  }

  absl::Duration NextDue() const override { return ready_.NextDue(); }

  WorkloadRequest Pop(int64_t id) override {
    const int64_t index = ready_.Pop();
    in_flight_[id] = index;
    const auto [copy, row] = std::div(index, std::ssize(rows_));
    const uint64_t content = Place(copy, row).content;
    const uint64_t own_text = MixBits(Name(copy, kOwnText), row);

    WorkloadRequest request;
    request.session = MixBits(~content, first_turn_[row]);
    request.prompt.reserve(rows_[row].block_ids.size() + 1);
    int left = rows_[row].input_tokens;
    for (const uint64_t block : rows_[row].block_ids) {
      request.prompt.push_back({MixBits(content, block), std::min(left, kTraceBlockTokens)});
      left -= request.prompt.back().length;
    }
    if (left > 0) request.prompt.push_back({own_text, left});
    request.answer = {~own_text, rows_[row].output_tokens, /*is_answer=*/true};
    request.calls_tool = rows_[row].calls_tool;
    return request;
  }

  void End(int64_t id, absl::Duration now, bool /*succeeded*/) override {
    const auto ended = in_flight_.extract(id);
    REKINDLE_CHECK(!ended.empty());
    const auto [copy, row] = std::div(ended.mapped(), std::ssize(rows_));
    const int next = next_turn_[row];
    if (next < 0 || !WaitsForPreviousTurn(copy, next)) return;
    ready_.Push(std::max(Place(copy, next).time, now), Index(copy, next));
  }

 private:
  uint64_t Name(int64_t copy, Purpose purpose) const {
    return MixBits(MixBits(seed_, copy), purpose);
  }
  int64_t Index(int64_t copy, int64_t row) const { return copy * std::ssize(rows_) + row; }

  // Adds one copy, with only `share` of its sessions if that is less than 1. A larger share has
  // every session of a smaller one, so the load grows steadily with it.
  void AddCopy(int copy, double share) {
    for (int row = 0; row < std::ssize(rows_); ++row) {
      if (UnitInterval(MixBits(Name(copy, kSample), rows_[row].family)) >= share) continue;
      if (!WaitsForPreviousTurn(copy, row)) ready_.Push(Place(copy, row).time, Index(copy, row));
    }
  }

  bool WaitsForPreviousTurn(int64_t copy, int row) const {
    const int previous = rows_[row].previous_turn;
    return previous >= 0 && Place(copy, previous).content == Place(copy, row).content;
  }

  Replay Place(int64_t copy, int64_t row) const {
    absl::Duration time = rows_[row].time;
    time += trace_->burst_period * UnitInterval(MixBits(Name(copy, kJitter), row));
    if (copy > 0) {
      // If sessions are only inferred, the whole copy is shifted as one, so that its rows keep all
      // the prefixes that they share.
      const uint64_t mover = trace_->names_sessions ? rows_[row].family : 0;
      time += trace_->span * UnitInterval(MixBits(Name(copy, kShift), mover));
    }
    if (time < trace_->span) return {time, Name(copy, kContent)};
    return {time - trace_->span, Name(copy, kWrappedContent)};
  }

  const std::shared_ptr<const Trace> trace_;
  const std::vector<TraceRow>& rows_;
  const uint64_t seed_;
  std::vector<int> next_turn_;
  std::vector<int> first_turn_;
  DueQueue ready_;  // A turn enters once its previous one has ended.
  absl::flat_hash_map<int64_t, int64_t> in_flight_;
};

}  // namespace

std::unique_ptr<RequestSource> MakeTraceSource(const WorkloadSpec& spec) {
  return std::make_unique<TraceSource>(spec);
}

}  // namespace rekindle
