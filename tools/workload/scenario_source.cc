// Plays a scenario as users who each have one request at a time. In a closed loop the number of
// users is fixed. In an open loop, each arrival goes to the user who has been ready longest, or
// else to a new user.
#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "tools/workload/request_source.h"

namespace rekindle {
namespace {

// Users who ask on a schedule vary their times by this fraction of the period. Otherwise they would
// keep their order, and round-robin routing would by accident send each to the same engine every
// time.
constexpr double kJitterOfPeriod = 0.1;

// A user's random choices are derived from `name`, a number of its own, so they do not depend on
// how many other users there are.
struct User {
  uint64_t NextRandom() { return MixBits(name, randoms_used++); }

  uint64_t name = 0;
  uint64_t randoms_used = 0;
  uint64_t session = 0;
  int turn = 0;
  std::vector<PromptSegment> history;  // The text that comes before the next question.
  absl::Duration period_start;         // Only a user who asks on a schedule needs this.
};

class ScenarioSource : public RequestSource {
 public:
  explicit ScenarioSource(const WorkloadSpec& spec) : spec_(spec) {
    if (spec_.arrivals == ArrivalPattern::kConcurrency) spec_.think_time = absl::ZeroDuration();
    while (!IsOpenLoop() && static_cast<double>(users_.size()) < spec_.load) {
      const int64_t index = AddUser();
      User& user = users_[index];
      user.period_start = spec_.think_time * UnitInterval(user.NextRandom());
      ready_.Push(user.period_start, index);
    }
  }

  absl::Duration NextDue() const override {
    return IsOpenLoop() ? next_arrival_ : ready_.NextDue();
  }

  WorkloadRequest Pop(int64_t id) override {
    const absl::Duration due = NextDue();
    const int64_t index = ready_.NextDue() <= due ? ready_.Pop() : AddUser();
    asking_[id] = index;
    if (IsOpenLoop()) {
      users_[index].period_start = due;
      next_arrival_ += ArrivalGap(id);
    }
    return Ask(users_[index]);
  }

  void End(int64_t id, absl::Duration now, bool succeeded) override {
    const auto asked = asking_.extract(id);
    REKINDLE_CHECK(!asked.empty());
    User& user = users_[asked.mapped()];
    if (!AsksOnSchedule() && (!succeeded || user.turn == spec_.turns)) StartSession(user);
    ready_.Push(ReadyAgain(user, now), asked.mapped());
  }

 private:
  bool IsOpenLoop() const { return !IsClosedLoop(spec_); }
  bool AsksOnSchedule() const { return spec_.scenario == Scenario::kDocuments; }

  absl::Duration ArrivalGap(int64_t id) const {
    if (spec_.arrivals == ArrivalPattern::kConstant) return absl::Seconds(1 / spec_.load);
    return absl::Seconds(-std::log1p(-UnitInterval(MixBits(MixBits(spec_.seed, 0), id))) /
                         spec_.load);
  }

  int64_t AddUser() {
    const int64_t index = std::ssize(users_);
    User& user = users_.emplace_back();
    user.name = MixBits(MixBits(spec_.seed, 1), index);
    StartSession(user);
    return index;
  }

  void StartSession(User& user) const {
    user.session = user.NextRandom();
    user.turn = 0;
    user.history.clear();
    if (spec_.document_tokens > 0)
      user.history.push_back({user.NextRandom(), spec_.document_tokens});
  }

  WorkloadRequest Ask(User& user) const {
    WorkloadRequest request;
    request.session = user.session;
    request.prompt = user.history;
    request.prompt.push_back({user.NextRandom(), spec_.input_tokens});
    request.answer = {user.NextRandom(), spec_.output_tokens, /*is_answer=*/true};
    request.is_continued = !AsksOnSchedule() && ++user.turn < spec_.turns;
    if (request.is_continued) {
      user.history = request.prompt;
      user.history.push_back(request.answer);
    }
    return request;
  }

  absl::Duration ReadyAgain(User& user, absl::Duration now) const {
    const double chance = UnitInterval(user.NextRandom());
    if (!AsksOnSchedule()) return now + spec_.think_time * (0.5 + chance);
    // A user whose answer came late continues the schedule from now, and does not hurry to catch
    // up.
    user.period_start = std::max(user.period_start + spec_.think_time, now);
    return std::max(user.period_start + spec_.think_time * kJitterOfPeriod * (2 * chance - 1), now);
  }

  WorkloadSpec spec_;
  std::vector<User> users_;
  DueQueue ready_;
  absl::flat_hash_map<int64_t, int64_t> asking_;  // The user of each request in flight.
  absl::Duration next_arrival_;
};

}  // namespace

std::unique_ptr<RequestSource> MakeScenarioSource(const WorkloadSpec& spec) {
  return std::make_unique<ScenarioSource>(spec);
}

}  // namespace rekindle
