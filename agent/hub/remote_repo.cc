#include "agent/hub/remote_repo.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "agent/hub/names.h"
#include "agent/hub/rate_limit.h"
#include "agent/hub/retry_budget.h"
#include "core/base/stall_watchdog.h"
#include "core/base/units.h"

namespace rekindle::hub {
namespace {

// Returns the hash in an ETag, which may be weak and quoted. Returns an empty string if the tag is
// not a hash.
std::string HashIn(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return IsSha1(etag) || IsSha256(etag) ? etag : "";
}

Status Refusal(const FetchResponse& response, const std::string& page, bool has_token) {
  const int status = response.status();
  const std::string code = response.Header("x-error-code");
  const std::string reason = response.Header("x-error-message");
  const std::string answer = fmt::format("HTTP {}{}{}", status, reason.empty() ? "" : ": ", reason);
  if (code == "GatedRepo") {
    return PermissionDenied("the model is gated; ask for access at {} {}", page,
                            has_token ? "with the account that your token belongs to"
                                      : "and set HF_TOKEN to a token of that account");
  }
  if (code == "RevisionNotFound") return NotFound("the hub has no such revision of it");
  if (code == "EntryNotFound") return NotFound("the hub has no such file");
  if (status == 401 && has_token && code != "RepoNotFound") {
    return PermissionDenied("the hub refused your token ({}); check HF_TOKEN", answer);
  }
  // Without a token, the hub answers 401 for both private and absent models.
  if (status == 401 || status == 404) {
    return NotFound("no such folder, and no such model on the hub; a private one needs {}",
                    has_token ? "a token that may read it" : "HF_TOKEN");
  }
  if (status == 429) {
    return ResourceExhausted("the hub's rate limit is used up ({}){}", answer,
                             has_token ? "" : ", and it is higher with HF_TOKEN");
  }
  if (status == 408 || status >= 500) return Unavailable("the hub answered {}", answer);
  return PermissionDenied("the hub refused the request ({})", answer);
}

}  // namespace

StatusOr<FileListing> RemoteRepo::List(const std::string& revision,
                                       absl::Duration stall_timeout) const {
  FetchRequest request =
      Request(fmt::format("api/models/{}/revision/{}", id_, PercentEncode(revision)));
  request.stall_timeout = stall_timeout;
  ASSIGN_OR_RETURN(const auto response, Send(request));
  ASSIGN_OR_RETURN(const std::string body, response->ReadAll(64 * kMiB));
  return ParseListing(body);
}

StatusOr<RemoteFile> RemoteRepo::Describe(const std::string& commit,
                                          const std::string& name) const {
  FetchRequest request = FileRequest(commit, name);
  request.method = "HEAD";
  // The hub gives a large file's hash and size in its redirect to storage. The storage's own ETag
  // is not that hash, so the redirect is not followed.
  request.may_leave_origin = false;
  ASSIGN_OR_RETURN(const auto response, Send(request));
  std::string etag = response->Header("x-linked-etag");
  std::string size = response->Header("x-linked-size");
  if (response->status() == 200) {
    if (etag.empty()) etag = response->Header("etag");
    if (size.empty()) size = response->Header("content-length");
  }
  RemoteFile file = {commit, name, HashIn(etag), std::nullopt};
  if (int64_t bytes = 0; absl::SimpleAtoi(size, &bytes) && bytes > 0) file.size_bytes = bytes;
  return file;
}

StatusOr<std::unique_ptr<FetchResponse>> RemoteRepo::Open(const RemoteFile& file,
                                                          int64_t offset_bytes) const {
  FetchRequest request = FileRequest(file.commit, file.name);
  if (offset_bytes > 0) request.headers["range"] = fmt::format("bytes={}-", offset_bytes);
  ASSIGN_OR_RETURN(auto response, Send(request));
  const bool resumes =
      response->status() == 206 &&
      response->Header("content-range").starts_with(fmt::format("bytes {}-", offset_bytes));
  if (response->status() == 200 || resumes) return response;
  return FailedPrecondition("the hub answered HTTP {} without the bytes that were asked for",
                            response->status());
}

FetchRequest RemoteRepo::Request(const std::string& path) const {
  FetchRequest request;
  request.url = options_.endpoint + "/" + path;
  request.stall_timeout = options_.stall_timeout;
  request.headers = {{"user-agent", "rekindle/" REKINDLE_VERSION}, {"accept-encoding", "identity"}};
  if (!options_.token.empty()) request.headers["authorization"] = "Bearer " + options_.token;
  return request;
}

FetchRequest RemoteRepo::FileRequest(const std::string& commit, const std::string& name) const {
  return Request(fmt::format("{}/resolve/{}/{}", id_, commit, PercentEncode(name)));
}

StatusOr<std::unique_ptr<FetchResponse>> RemoteRepo::Send(const FetchRequest& request) const {
  absl::Duration waited;
  for (absl::Duration backoff = options_.retry_delay;;
       backoff = std::min(2 * backoff, absl::Minutes(1))) {
    NoteProgress("waiting for the hub");
    ASSIGN_OR_RETURN(auto response, Fetch(request));
    if (response->status() < 400) return response;
    Status refusal = Refusal(*response, options_.endpoint + "/" + id_, !options_.token.empty());
    if (response->status() != 429) return refusal;

    const absl::Duration reset =
        TimeUntilReset(response->Header("ratelimit"), response->Header("retry-after"));
    response.reset();
    // The hub counts whole seconds, so its window may end up to a second later than it says.
    const absl::Duration delay = std::max(reset + absl::Seconds(1), backoff);
    if (waited + delay > options_.rate_limit_wait) {
      return ResourceExhausted("{}; try again in {}", Message(refusal), FormatTime(delay));
    }
    WaitToRetry(refusal, delay);
    waited += delay;
  }
}

}  // namespace rekindle::hub
