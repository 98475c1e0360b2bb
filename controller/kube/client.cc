#include "controller/kube/client.h"

#include <nlohmann/json.hpp>

#include "core/base/units.h"
#include "net/client/fetch.h"

namespace rekindle::kube {
namespace {

constexpr size_t kMaxBodyBytes = 256 * kMiB;
constexpr absl::Duration kStallTimeout = absl::Seconds(10);
// The server ends each watch after this time. A dead connection is as silent as a quiet watch, so
// this bounds how long one goes unnoticed.
constexpr int kWatchSeconds = 45;

absl::StatusCode CodeFor(int64_t http_status) {
  using enum absl::StatusCode;
  switch (http_status) {
    case 401:
      return kUnauthenticated;
    case 403:
      return kPermissionDenied;
    case 404:
      return kNotFound;
    case 409:
      return kAborted;
    case 410:
      return kOutOfRange;
    case 429:
      return kUnavailable;
    case 500:  // The server also answers 500 to an applied object that does not fit its schema.
      return kInternal;
    default:
      return http_status / 100 == 4 ? kInvalidArgument : kUnavailable;
  }
}

Status Failure(int64_t http_status, const Json& answer) {
  const std::string message = TextAt(answer, {"message"});
  // If etcd has been restored from a backup, our resourceVersion may be newer than the server's.
  // That is reported as OutOfRange, like a version that is too old, so that the caller lists again.
  const bool from_future =
      !FindBy(At(answer, {"details", "causes"}), "reason", "ResourceVersionTooLarge").is_null();
  return {from_future ? absl::StatusCode::kOutOfRange : CodeFor(http_status),
          message.empty() ? fmt::format("the API server answered {}", http_status) : message};
}

Json Parse(std::string_view text) {
  return Json::parse(text.data(), text.data() + text.size(), nullptr, /*allow_exceptions=*/false);
}

// Drops managedFields, which is half of an object's size and of no use to us.
Object Keep(Json object) {
  if (Has(object, {"metadata", "managedFields"})) object["metadata"].erase("managedFields");
  return std::make_shared<const Json>(std::move(object));
}

std::string Target(const ListOptions& selection) {
  return fmt::format("{}?labelSelector={}&fieldSelector={}", selection.path,
                     PercentEncode(selection.labels), PercentEncode(selection.fields));
}

Status Deliver(std::string_view line, std::string& version,
               absl::FunctionRef<void(WatchEventType, Object)> on_change) {
  Json event = Parse(line);
  if (!At(event, {"object"}).is_object()) return Unavailable("a watch sent something but an event");
  const std::string type = TextAt(event, {"type"});
  Json& object = event["object"];
  if (type == "ERROR") return Failure(IntegerAt(object, {"code"}), object);
  version = TextAt(object, {"metadata", "resourceVersion"});
  if (type != "BOOKMARK") {
    on_change(type == "DELETED" ? WatchEventType::kDeleted : WatchEventType::kPut,
              Keep(std::move(object)));
  }
  return OkStatus();
}

}  // namespace

struct Client::Call {
  std::string method;
  std::string target;
  const Json* body = nullptr;
  std::string content_type = "application/json";
  absl::Duration stall_timeout = kStallTimeout;

  // Sends the request, and fails unless the response's status is 2xx.
  StatusOr<std::unique_ptr<FetchResponse>> Open(const Client& client) const {
    FetchRequest request;
    request.method = method;
    request.url = client.credentials_.server + target;
    request.headers = {{"accept", "application/json"}, {"user-agent", "rekindle"}};
    ASSIGN_OR_RETURN(const std::string token, BearerToken(client.credentials_));
    if (!token.empty()) request.headers["authorization"] = "Bearer " + token;
    if (body != nullptr) {
      request.body = Serialize(*body);
      request.headers["content-type"] = content_type;
    }
    request.tls = client.credentials_.tls;
    request.stop = client.stop_;
    request.may_leave_origin = false;
    request.stall_timeout = stall_timeout;
    ASSIGN_OR_RETURN(std::unique_ptr<FetchResponse> response, Fetch(std::move(request)));
    if (response->status() / 100 == 2) return response;
    return Failure(response->status(), Parse(response->ReadAll(kMiB).value_or("")));
  }

  StatusOr<Json> Run(const Client& client) const {
    ASSIGN_OR_RETURN(const std::unique_ptr<FetchResponse> response, Open(client));
    ASSIGN_OR_RETURN(const std::string text, response->ReadAll(kMaxBodyBytes));
    Json answer = Parse(text);
    if (answer.is_object()) return StatusOr<Json>(absl::in_place, std::move(answer));
    return Unavailable("{} did not answer in JSON", client.credentials_.server);
  }

  StatusOr<Object> RunForObject(const Client& client) const {
    ASSIGN_OR_RETURN(Json answer, Run(client));
    return Keep(std::move(answer));
  }
};

std::string Resource::Path(const std::string& ns, const std::string& name) const {
  const bool core = std::string_view(api_version) == "v1";
  std::string path = fmt::format("/{}/{}", core ? "api" : "apis", api_version);
  if (!ns.empty()) path += "/namespaces/" + PercentEncode(ns);
  path += fmt::format("/{}", plural);
  return name.empty() ? path : path + "/" + PercentEncode(name);
}

Client Client::WithStopToken(std::stop_token stop) const {
  Client copy = *this;
  copy.stop_ = std::move(stop);
  return copy;
}

StatusOr<Object> Client::Get(const std::string& path) const {
  return Call{"GET", path}.RunForObject(*this);
}

StatusOr<ObjectList> Client::List(const ListOptions& selection) const {
  ObjectList listing;
  std::string next;
  do {
    const Call call = {.method = "GET",
                       .target = fmt::format("{}&limit={}&continue={}", Target(selection),
                                             selection.page_size, PercentEncode(next)),
                       .stall_timeout = absl::Minutes(1)};
    ASSIGN_OR_RETURN(const Json page, call.Run(*this));
    ForEach(page, {"items"}, [&](const Json& item) { listing.items.push_back(Keep(item)); });
    listing.version = TextAt(page, {"metadata", "resourceVersion"});
    next = TextAt(page, {"metadata", "continue"});
  } while (!next.empty());
  return listing;
}

Status Client::Watch(const ListOptions& selection, std::string& version,
                     absl::FunctionRef<void(WatchEventType, Object)> on_change) const {
  const Call call = {
      .method = "GET",
      .target =
          fmt::format("{}&watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                      Target(selection), kWatchSeconds, PercentEncode(version)),
      .stall_timeout = absl::Seconds(kWatchSeconds) + kStallTimeout};
  ASSIGN_OR_RETURN(const std::unique_ptr<FetchResponse> response, call.Open(*this));
  std::string pending;
  while (pending.size() <= kMaxBodyBytes) {
    ASSIGN_OR_RETURN(const std::string_view piece, response->Read());
    if (piece.empty()) return OkStatus();
    pending += piece;
    for (size_t end; (end = pending.find('\n')) != std::string::npos; pending.erase(0, end + 1)) {
      RETURN_IF_ERROR(Deliver(std::string_view(pending).substr(0, end), version, on_change));
    }
  }
  return ResourceExhausted("a watch sent an event of more than {}", FormatSize(kMaxBodyBytes));
}

StatusOr<Object> Client::Create(const std::string& collection, const Json& object) const {
  return Call{"POST", collection, &object}.RunForObject(*this);
}

StatusOr<Object> Client::Apply(const std::string& path, const Json& object,
                               const std::string& manager, OnConflict on_conflict) const {
  const std::string target = fmt::format("{}?fieldManager={}&force={}", path,
                                         PercentEncode(manager), on_conflict == OnConflict::kForce);
  return Call{"PATCH", target, &object, "application/apply-patch+yaml"}.RunForObject(*this);
}

StatusOr<Object> Client::Patch(const std::string& path, const Json& patch) const {
  return Call{"PATCH", path, &patch, "application/merge-patch+json"}.RunForObject(*this);
}

Status Client::Delete(const std::string& path) const {
  return Call{"DELETE", path}.RunForObject(*this).status();
}

}  // namespace rekindle::kube
