#include "tests/support/socket_client.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace rekindle {

SocketClient::SocketClient(int port) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
  const timeval patience = {.tv_sec = 30, .tv_usec = 0};
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(socket_, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    const int error = errno;
    close(socket_);
    throw std::system_error(error, std::generic_category(), "connect");
  }
}

SocketClient::~SocketClient() { close(socket_); }

void SocketClient::Send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) throw std::system_error(errno, std::generic_category(), "send");
    bytes.remove_prefix(sent);
  }
}

void SocketClient::SendRequest(std::string_view method, std::string_view path,
                               std::string_view body) const {
  Send(fmt::format("{} {} HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n{}", method, path,
                   body.size(), body));
}

void SocketClient::CloseSending() const { shutdown(socket_, SHUT_WR); }

RawResponse SocketClient::ReadHead() {
  RawResponse response;
  response.status = std::stoi(ReadLine().substr(std::string_view("HTTP/1.1 ").size()));
  for (std::string line = ReadLine(); !line.empty(); line = ReadLine()) {
    const size_t colon = line.find(": ");
    response.headers[line.substr(0, colon)] = line.substr(colon + 2);
  }
  return response;
}

std::string SocketClient::ReadChunk() {
  std::string chunk = Read(std::stoul(ReadLine(), nullptr, 16));
  if (!ReadLine().empty()) throw std::runtime_error("a chunk is longer than it says");
  return chunk;
}

RawResponse SocketClient::ReadResponse() {
  RawResponse response = ReadHead();
  if (response.headers.contains("content-length")) {
    response.body = Read(std::stoul(response.headers["content-length"]));
  } else if (response.headers.contains("transfer-encoding")) {
    for (std::string chunk = ReadChunk(); !chunk.empty(); chunk = ReadChunk())
      response.body += chunk;
  } else {
    response.body = ReadUntilClosed();
  }
  return response;
}

std::string SocketClient::ReadUntilClosed() {
  while (Receive()) continue;
  return std::exchange(received_, {});
}

bool SocketClient::Receive() {
  std::array<char, 65536> buffer;
  const ssize_t size = recv(socket_, buffer.data(), buffer.size(), 0);
  if (size < 0) throw std::system_error(errno, std::generic_category(), "recv");
  received_.append(buffer.data(), size);
  return size > 0;
}

std::string SocketClient::Read(size_t size) {
  while (received_.size() < size) {
    if (!Receive()) throw std::runtime_error("the server closed the connection early");
  }
  std::string bytes = received_.substr(0, size);
  received_.erase(0, size);
  return bytes;
}

std::string SocketClient::ReadLine() {
  std::string line;
  while (!line.ends_with("\r\n")) line += Read(1);
  return line.substr(0, line.size() - 2);
}

RawResponse Fetch(int port, std::string_view method, std::string_view path, std::string_view body) {
  SocketClient client(port);
  client.SendRequest(method, path, body);
  return client.ReadResponse();
}

}  // namespace rekindle
