#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

namespace rekindle {

struct RawResponse {
  int status = 0;
  std::map<std::string, std::string> headers;
  std::string body;
};

// A blocking connection to a port on 127.0.0.1 that sends exactly the bytes it is given.
// Destroying it disconnects. Whatever goes wrong throws, which fails the test; so does a long wait.
class SocketClient {
 public:
  explicit SocketClient(int port);
  SocketClient(const SocketClient&) = delete;
  SocketClient& operator=(const SocketClient&) = delete;
  ~SocketClient();

  void Send(std::string_view bytes) const;
  void SendRequest(std::string_view method, std::string_view path,
                   std::string_view body = "") const;
  // Tells the server that nothing more will be sent. Reading can go on.
  void CloseSending() const;

  std::string Read(size_t size);
  RawResponse ReadHead();
  // Returns an empty string for the chunk that ends a body.
  std::string ReadChunk();
  RawResponse ReadResponse();
  std::string ReadUntilClosed();

 private:
  // Returns false if the server has closed the connection.
  bool Receive();
  std::string ReadLine();

  int socket_;
  std::string received_;
};

// Sends one request on a connection of its own.
RawResponse Fetch(int port, std::string_view method, std::string_view path,
                  std::string_view body = "");

}  // namespace rekindle
