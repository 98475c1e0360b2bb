#include "frontend/openai/placements_route.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/strings/ascii.h"
#include "frontend/json/json.h"
#include "frontend/server/responses.h"

namespace rekindle::openai {
namespace {

// A request's id consists of a prefix, a dash and random hexadecimal digits.
bool IsRequestId(std::string_view id) {
  return id.size() <= 64 && std::ranges::count(id, '-') == 1 &&
         std::ranges::all_of(id, [](char c) { return c == '-' || absl::ascii_isalnum(c); });
}

std::string Seconds(std::optional<double> seconds) {
  return seconds && std::isfinite(*seconds) ? fmt::format("{:.6f}", *seconds) : "null";
}

std::string CandidateJson(const PlacementRecord::Candidate& candidate) {
  std::vector<std::string> held;
  for (const Tier tier : kTiers) {
    held.push_back(fmt::format(R"("{}":{})", TierName(tier),
                               int64_t{candidate.held_blocks[tier]} * kBlockTokens));
  }
  const RequestCost& cost = candidate.cost;
  return fmt::format(
      R"({{"engine":{},"total_s":{},"wait_s":{},"transfer_s":{},"compute_s":{},"memory_s":{},)"
      R"("interference_s":{},"cached_tokens":{{{}}}}})",
      QuoteJson(candidate.engine), Seconds(cost.total_s()), Seconds(cost.wait_s),
      Seconds(cost.transfer_s), Seconds(cost.compute_s), Seconds(cost.memory_s),
      Seconds(cost.interference_s), fmt::join(held, ","));
}

int ChoiceOf(const PlacementRecord& record, const std::string& id) {
  return record.stream_id.size() > id.size() ? std::atoi(record.stream_id.c_str() + id.size() + 1)
                                             : 0;
}

std::string PlacementJson(const PlacementRecord& record, const std::string& id) {
  std::vector<std::string> candidates(record.candidates.size());
  std::ranges::transform(record.candidates, candidates.begin(), CandidateJson);
  return fmt::format(
      R"({{"choice":{},"attempt":{},"resumed_tokens":{},"engine":{},"predicted_ttft_s":{},)"
      R"("actual_ttft_s":{},"candidates":[{}]}})",
      ChoiceOf(record, id), record.attempt, record.resumed_tokens,
      QuoteJson(record.candidates.empty() ? "" : record.candidates[0].engine),
      Seconds(record.predicted_ttft_s), Seconds(record.actual_ttft_s), fmt::join(candidates, ","));
}

ServerResponse Describe(std::vector<PlacementRecord> records, const std::string& id,
                        const std::string& tenant) {
  std::erase_if(records, [&](const PlacementRecord& record) { return record.tenant != tenant; });
  if (records.empty()) {
    return ErrorResponse(
        404,
        fmt::format("no placement of request \"{}\" is known; only those of recent requests are, "
                    "from their first token on",
                    Excerpt(id)));
  }
  std::ranges::sort(records, {}, [&](const PlacementRecord& record) {
    return std::tuple(ChoiceOf(record, id), record.attempt);
  });
  std::vector<std::string> placements;
  for (const PlacementRecord& record : records) placements.push_back(PlacementJson(record, id));
  return JsonResponse(
      fmt::format(R"({{"id":{},"placements":[{}]}})", QuoteJson(id), fmt::join(placements, ",")));
}

}  // namespace

void HandlePlacementsRoute(ModelCatalog& catalog, const ServerRequest& request,
                           const ApiCall& call) {
  if (request.method != "GET") return call.Send(WrongMethod(request, "GET"));
  const std::string id = request.path.substr(kPlacementsPath.size());
  if (!IsRequestId(id)) return call.Send(Describe({}, id, call.tenant));
  catalog.FindPlacements(id, call.tenant,
                         [call, id](StatusOr<std::vector<PlacementRecord>> records) {
                           call.Send(records.ok() ? Describe(*std::move(records), id, call.tenant)
                                                  : ErrorResponse(records.status()));
                         });
}

}  // namespace rekindle::openai
