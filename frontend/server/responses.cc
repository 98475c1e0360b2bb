#include "frontend/server/responses.h"

#include <utility>

#include "frontend/json/json.h"
#include "frontend/json/request_field.h"

namespace rekindle {
namespace {

std::string QuoteOrNull(std::string_view text) { return text.empty() ? "null" : QuoteJson(text); }

std::string_view CodeOf(const Status& error) {
  if (absl::IsOutOfRange(error)) return "context_length_exceeded";
  if (absl::IsUnimplemented(error)) return "unsupported_parameter";
  if (absl::IsNotFound(error)) return "model_not_found";
  return "";
}

std::string_view TypeOf(int status) {
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

ServerResponse ErrorWith(int status, std::string_view message, std::string_view param,
                         std::string_view code) {
  if (status == 401) code = "invalid_api_key";
  if (status == 429) code = "rate_limit_exceeded";
  ServerResponse response = JsonResponse(
      fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                  QuoteJson(message), TypeOf(status), QuoteOrNull(param), QuoteOrNull(code)),
      status);
  if (status == 429 || status == 503) response.headers.emplace_back("retry-after", "1");
  if (status == 401) response.headers.emplace_back("www-authenticate", "Bearer");
  return response;
}

}  // namespace

int HttpStatusOf(const Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kUnimplemented:
      return 400;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kUnavailable:
      return 503;
    case absl::StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

ServerResponse JsonResponse(std::string body, int status) {
  return {status, {{"content-type", "application/json"}}, std::move(body)};
}

ServerResponse ErrorResponse(const Status& error) {
  return ErrorWith(HttpStatusOf(error), Message(error), ParamOf(error), CodeOf(error));
}

ServerResponse ErrorResponse(int status, std::string_view message) {
  return ErrorWith(status, message, "", "");
}

ServerResponse NoSuchRoute(const ServerRequest& request) {
  return ErrorResponse(
      404, fmt::format("there is no route {} {}", Excerpt(request.method), Excerpt(request.path)));
}

ServerResponse WrongMethod(const ServerRequest& request, std::string_view allowed) {
  ServerResponse response = ErrorResponse(
      405,
      fmt::format("{} takes {}, not {}", Excerpt(request.path), allowed, Excerpt(request.method)));
  response.headers.emplace_back("allow", allowed);
  return response;
}

}  // namespace rekindle
