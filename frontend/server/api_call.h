#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "net/server/http_server.h"

namespace rekindle {

// One client's request to the API: who sent it and when, and where its response goes. Any thread
// may call Send().
struct ApiCall {
  std::string id;
  std::string tenant;
  absl::Time arrival;
  std::shared_ptr<Responder> responder;

  // Sends `response`, with the request's id in its x-request-id header.
  void Send(ServerResponse response) const {
    response.headers.emplace_back("x-request-id", id);
    responder->Send(std::move(response));
  }
};

}  // namespace rekindle
