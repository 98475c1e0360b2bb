// Parses HTTP/1.1 requests from bytes, and writes responses as bytes. It uses no sockets, threads
// or clocks. Not thread-safe.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "net/server/http_server.h"

namespace rekindle {

// What a request says about the form of its response.
struct Framing {
  bool keep_alive = false;
  bool reads_chunks = true;  // It is false for an HTTP/1.0 client.
  bool head_only = false;
};

// Reads one request.
class RequestParser {
 public:
  struct NeedsMore {
    // This is true if the client waits for "100 Continue". It is reported only once for a request.
    bool awaits_continue = false;
  };
  struct Complete {
    ServerRequest request;
    Framing framing;
  };
  struct Refused {
    int status = 400;
    std::string message;
  };
  using Result = std::variant<NeedsMore, Complete, Refused>;

  RequestParser(size_t max_header_bytes, size_t max_body_bytes);
  ~RequestParser();

  // Removes what it uses from the front of `input`. Call again only after NeedsMore.
  Result Parse(std::string& input);

  size_t used_bytes() const { return used_bytes_; }

 private:
  struct Beast;

  // Sets `starved` if nothing more can be taken from `input` until it grows.
  std::optional<Refused> Step(std::string_view& input, bool& starved);
  Complete Release();

  const size_t max_header_bytes_;
  const size_t max_body_bytes_;
  const std::unique_ptr<Beast> beast_;
  size_t used_bytes_ = 0;
};

// What a handler has produced since the connection last looked.
struct ResponsePart {
  std::optional<ServerResponse> head;  // Its body has been moved to `body`.
  bool streamed = false;               // Set with `head`.
  std::string body;
  bool last = false;
};

// Writes one response.
class ResponseFramer {
 public:
  explicit ResponseFramer(Framing framing = {}) : framing_(framing) {}

  void Append(const ResponsePart& part, std::string& out);
  // Returns a probe, which a connection writes to test whether its client is still there. A probe
  // is one byte that can be sent now, whatever the handler writes later, without changing the
  // response that the client sees. The result is empty if there is no such byte, or if the response
  // has used up the few probes that it may have.
  std::string NextProbe();

  void CloseAfterwards() { framing_.keep_alive = false; }
  bool keeps_alive() const { return framing_.keep_alive; }
  bool ended() const { return ended_; }

 private:
  void AppendHead(const ResponsePart& part, std::string& out);

  Framing framing_;
  size_t probes_ = 0;
  bool has_head_ = false;
  bool is_event_stream_ = false;
  bool chunked_ = false;
  bool ended_ = false;
};

}  // namespace rekindle
