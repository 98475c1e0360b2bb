// Builds JSON responses and error responses. Every route reports errors in OpenAI's shape:
// {"error": {"message", "type", "param", "code"}}.
#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"
#include "net/server/http_server.h"

namespace rekindle {

int HttpStatusOf(const Status& error);

ServerResponse JsonResponse(std::string body, int status = 200);
ServerResponse ErrorResponse(const Status& error);
ServerResponse ErrorResponse(int status, std::string_view message);
ServerResponse NoSuchRoute(const ServerRequest& request);
ServerResponse WrongMethod(const ServerRequest& request, std::string_view allowed);

}  // namespace rekindle
