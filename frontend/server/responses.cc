#include "frontend/server/responses.h"

#include <utility>

#include "absl/strings/cord.h"
#include "frontend/json/json.h"

namespace rekindle::openai {
namespace {

constexpr const char* kParamPayload = "rekindle.dev/param";

std::string QuoteOrNull(std::string_view text) { return text.empty() ? "null" : Quote(text); }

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

ServerResponse Shape(int status, std::string_view message, std::string_view param,
                     std::string_view code) {
  if (status == 401) code = "invalid_api_key";
  if (status == 429) code = "rate_limit_exceeded";
  ServerResponse response = JsonResponse(
      fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                  Quote(message), TypeOf(status), QuoteOrNull(param), QuoteOrNull(code)),
      status);
  if (status == 429 || status == 503) response.headers.emplace_back("retry-after", "1");
  if (status == 401) response.headers.emplace_back("www-authenticate", "Bearer");
  return response;
}

}  // namespace

Status WithParam(Status error, std::string_view param) {
  error.SetPayload(kParamPayload, absl::Cord(std::string(param)));
  return error;
}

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
  const std::string param(error.GetPayload(kParamPayload).value_or(absl::Cord()));
  return Shape(HttpStatusOf(error), Message(error), param, CodeOf(error));
}

ServerResponse ErrorResponse(int status, std::string_view message) {
  return Shape(status, message, "", "");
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

}  // namespace rekindle::openai
