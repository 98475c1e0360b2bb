#include "tools/load/load_generator.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "core/base/clock.h"
#include "tools/report/length_check.h"

namespace rekindle {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);
// A burst of sends pauses after this long to read the open streams, whose tokens would otherwise be
// timed late.
constexpr absl::Duration kSendingSlice = absl::Milliseconds(1);

// Groups failures whose messages differ only in their numbers, such as a prompt's length. The first
// message of each group stands for all of it.
class FailureCauses {
 public:
  const std::string& Of(const Status& failure) {
    const std::string_view message = Message(failure);
    const size_t colon = std::min(message.find(':'), message.size());
    std::string detail(message.substr(colon));
    std::erase_if(detail, [](char c) { return absl::ascii_isdigit(c) || c == ','; });
    return first_.try_emplace(std::string(message.substr(0, colon)) + detail, message)
        .first->second;
  }

 private:
  absl::flat_hash_map<std::string, std::string> first_;
};

// Sends one run's requests and records their results.
class LoadGenerator {
 public:
  LoadGenerator(TargetServer& target, const WorkloadSpec& spec)
      : target_(target), spec_(spec), workload_(spec), start_(MonotonicNow()) {}

  void Run(const std::function<void(const LoadProgress&)>& show) {
    absl::Duration next_tick;
    while (!workload_.Done() && !target_.should_stop()) {
      SendWhatIsDue();
      target_.client().RunUntil(start_ + std::min(workload_.NextDue(), next_tick));
      progress_.elapsed = Now();
      if (progress_.elapsed < next_tick) continue;
      next_tick = progress_.elapsed + kTick;
      show(progress_);
    }
    target_.client().AbandonAll();
  }

  RunReport Report(const ReportOptions& options) const {
    RunReport report = Summarize(spec_, log_, options);
    report.series = target_.model() + ", " + report.series;
    report.was_interrupted = !workload_.Done();
    if (progress_.in_flight > 0) {
      report.warnings.push_back(fmt::format("{} in flight were abandoned", progress_.in_flight));
    }
    if (lacks_usage_) {
      report.warnings.emplace_back("the server reports no usage, so each chunk counts as a token");
    }
    inputs_.Warn("prompts", "--route token-ids is exact", report);
    outputs_.Warn("answers", "the server may not know ignore_eos", report);
    return report;
  }

 private:
  absl::Duration Now() const { return MonotonicNow() - start_; }

  void SendWhatIsDue() {
    const absl::Duration now = Now();
    while (Now() < now + kSendingSlice) {
      std::optional<WorkloadRequest> request = workload_.Pop(now);
      if (!request) return;
      ++progress_.in_flight;
      const auto pending = std::make_shared<Pending>(Pending{*std::move(request), {}});
      target_.Send(
          pending->request, answers_[pending->request.session], start_,
          [this, pending](StatusOr<CompletionResult> answer) { End(*pending, std::move(answer)); });
      pending->sent = Now();
    }
  }

  struct Pending {
    WorkloadRequest request;
    absl::Duration sent;
  };

  void End(const Pending& pending, StatusOr<CompletionResult> answer) {
    const WorkloadRequest& request = pending.request;
    RequestRecord& record = log_.records.emplace_back();
    record.is_measured = request.is_measured;
    record.due = request.due;
    record.sent = pending.sent;
    record.last_token = Now();
    workload_.End(request.id, Now(), answer.ok());
    if (answer.ok()) {
      Record(request, *answer, record);
    } else {
      record.failure = causes_.Of(answer.status());
    }
    if (answer.ok() && request.is_continued) {
      answers_[request.session][request.answer.content] = std::move(answer->text);
    } else {
      answers_.erase(request.session);
    }

    --progress_.in_flight;
    if (!request.is_measured) return;
    ++progress_.ended;
    progress_.failed += !answer.ok();
    progress_.output_tokens += record.output_tokens;
  }

  void Record(const WorkloadRequest& request, const CompletionResult& answer,
              RequestRecord& record) {
    const int asked_input = PromptLength(request.prompt);
    record.first_token = answer.first_token;
    record.last_token = answer.last_token;
    record.input_tokens = answer.input_tokens.value_or(asked_input);
    record.output_tokens = answer.output_tokens;
    record.cached_tokens = answer.cached_tokens;
    if (!request.is_measured) return;
    for (const float gap_s : answer.gaps_s) log_.gaps.Add(gap_s);
    lacks_usage_ |= !answer.input_tokens;
    outputs_.Add(request.answer.length, record.output_tokens);
    // Prompts that repeat an earlier answer are not checked, because the model decides that text's
    // length.
    if (std::ranges::none_of(request.prompt, &PromptSegment::is_answer)) {
      inputs_.Add(asked_input, record.input_tokens);
    }
  }

  TargetServer& target_;
  const WorkloadSpec& spec_;
  Workload workload_;
  const absl::Time start_;
  // The answers so far of each session whose conversation will continue.
  absl::flat_hash_map<uint64_t, PastAnswers> answers_;
  RunLog log_;
  LoadProgress progress_;
  FailureCauses causes_;
  LengthCheck inputs_;
  LengthCheck outputs_;
  bool lacks_usage_ = false;
};

}  // namespace

RunReport MeasureRun(TargetServer& target, const WorkloadSpec& spec, const ReportOptions& options,
                     const std::function<void(const LoadProgress&)>& show) {
  LoadGenerator generator(target, spec);
  generator.Run(show);
  return generator.Report(options);
}

}  // namespace rekindle
