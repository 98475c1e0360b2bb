#include "net/server/http_server.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <list>
#include <optional>
#include <system_error>
#include <thread>

#include "tests/support/mailbox.h"
#include "tests/support/socket_client.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

// Echoes requests, except that it leaves /hold for the test to answer.
class HttpServerTest : public testing::Test, public HttpHandler {
 protected:
  void Handle(ServerRequest request, std::shared_ptr<Responder> responder) override {
    if (request.path == "/hold") {
      responder->OnDisconnect([this] { disconnects_.Put(true); });
      return held_.Put(std::move(responder));
    }
    request.headers.emplace_back("x-path", request.path);
    std::erase_if(request.headers,
                  [](const auto& field) { return !field.first.starts_with("x-"); });
    responder->Send({200, request.headers, request.method + " " + request.body});
  }

  ServerResponse Refuse(int status, std::string_view message) override {
    return {status, {}, std::string(message)};
  }

  int Start(const ServerLimits& limits = {}) {
    server_ = Must(HttpServer::Bind("127.0.0.1", 0, limits));
    server_->Serve(*this);
    return server_->port();
  }

  RawResponse Answer(std::string_view bytes) {
    SocketClient client(server_->port());
    client.Send(bytes);
    return client.ReadResponse();
  }

  std::shared_ptr<Responder> Hold(const SocketClient& client) {
    client.SendRequest("GET", "/hold");
    return held_.Take();
  }

  Mailbox<std::shared_ptr<Responder>> held_;
  Mailbox<bool> disconnects_;
  std::unique_ptr<HttpServer> server_;
};

TEST_F(HttpServerTest, PassesOnTheRequestHoweverItIsSplit) {
  SocketClient client(Start());
  const std::string request =
      "POST /a%2Fb%zz%4?q=1 HTTP/1.1\r\nX-Name: Value\r\nTransfer-Encoding: chunked\r\n\r\n"
      "3\r\nabc\r\n2\r\nde\r\n0\r\n\r\n";
  for (size_t split = 0; split < request.size(); ++split) {
    client.Send(request.substr(0, split));
    // This gives the server a turn to read the first part alone.
    Fetch(server_->port(), "GET", "/");
    client.Send(request.substr(split));
    RawResponse response = client.ReadResponse();
    EXPECT_EQ(response.body, "POST abcde") << split;
    EXPECT_EQ(response.headers["x-path"], "/a/b%zz%4");
    EXPECT_EQ(response.headers["x-name"], "Value");
  }
}

TEST_F(HttpServerTest, AnswersPipelinedRequestsInOrder) {
  SocketClient client(Start());
  client.Send("GET /hold HTTP/1.1\r\n\r\nHEAD / HTTP/1.1\r\n\r\n\r\nPUT / HTTP/1.1\r\n\r\n");
  held_.Take()->Send({201, {}, "first"});
  EXPECT_EQ(client.ReadResponse().body, "first");
  EXPECT_EQ(client.ReadHead().headers["content-length"], "4");
  EXPECT_EQ(client.ReadResponse().body, "PUT ");
  EXPECT_TRUE(disconnects_.empty());
}

TEST_F(HttpServerTest, CarriesBodiesLargerThanTheSocketsBuffers) {
  const std::string body(size_t{12} << 20, 'x');
  EXPECT_TRUE(Fetch(Start(), "POST", "/", body).body == "POST " + body);
}

TEST_F(HttpServerTest, TextInAHeaderCannotStartAnother) {
  RawResponse response = Fetch(Start(), "GET", "/%0D%0Aset-cookie:%20a");
  EXPECT_EQ(response.headers["x-path"], "/  set-cookie: a");
}

TEST_F(HttpServerTest, StreamsEachPieceAsItIsWritten) {
  SocketClient client(Start());
  const auto responder = Hold(client);
  responder->Begin({});
  EXPECT_EQ(client.ReadHead().status, 200);
  for (const char* piece : {"one", "two"}) {
    responder->Write("");
    responder->Write(piece);
    EXPECT_EQ(client.ReadChunk(), piece);
  }
  responder->End();
  EXPECT_EQ(client.ReadChunk(), "");
  client.SendRequest("GET", "/");
  EXPECT_EQ(client.ReadResponse().body, "GET ");
}

TEST_F(HttpServerTest, StreamsToAnOldProxyWithoutChunks) {
  SocketClient client(Start());
  client.Send("GET /hold HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  const auto responder = held_.Take();
  responder->Begin({200, {}, "one"});
  responder->Write("two");
  responder->End();
  EXPECT_EQ(client.ReadHead().headers["connection"], "close");
  EXPECT_EQ(client.ReadUntilClosed(), "onetwo");
}

TEST_F(HttpServerTest, TellsAWaitingClientToContinue) {
  SocketClient client(Start());
  client.Send("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
  EXPECT_EQ(client.ReadHead().status, 100);
  client.Send("hi");
  EXPECT_EQ(client.ReadResponse().body, "POST hi");
}

TEST_F(HttpServerTest, RefusesWhatIsMalformedOrTooLargeAndServesOn) {
  const int port = Start({.max_body_bytes = 10});
  const std::string post = "POST / HTTP/1.1\r\n";
  const std::string chunked = post + "Transfer-Encoding: chunked\r\n\r\n";
  std::string many_headers = post;
  std::string folded = post + "a: b\r\n";
  for (int i = 0; i < 6000; ++i) many_headers += "a: b\r\n";
  for (int i = 0; i < 3000; ++i) folded += " ccc\r\n";
  for (const auto& [request, status] : std::vector<std::pair<std::string, int>>{
           {"nonsense\r\n\r\n", 400},
           {post + "Content-Length: -1\r\n\r\n", 400},
           {post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400},
           {post + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
           {post + "Transfer-Encoding: gzip\r\n\r\n", 400},
           {chunked + "xyz\r\n", 400},
           {post + "Content-Length: 11\r\n\r\n", 413},
           {chunked + "6\r\nabcdef\r\n6\r\nabcdef\r\n0\r\n\r\n", 413},
           {post + "a: " + std::string(40000, 'b'), 431},
           {many_headers + "\r\n", 431},
           {folded + "\r\n", 431},
           {chunked + "1;" + std::string(40000, 'e'), 431}}) {
    EXPECT_EQ(Answer(request).status, status) << request.substr(0, 80);
  }
  EXPECT_EQ(Fetch(port, "POST", "/", "0123456789").status, 200);
}

TEST_F(HttpServerTest, AClientThatUploadsBeforeItReadsSeesItsRefusal) {
  const RawResponse response =
      Fetch(Start({.max_body_bytes = 10}), "POST", "/", std::string(size_t{20} << 20, 'x'));
  EXPECT_EQ(response.status, 413);
  EXPECT_EQ(response.body, "the body exceeds 10 bytes");
}

TEST_F(HttpServerTest, TheLargestOfTooManyUploadsIsRefused) {
  const int port = Start({.max_upload_bytes = 1000});
  const auto begin_upload = [&](const SocketClient& client, size_t size_bytes) {
    Fetch(port, "GET", "/");  // This gives the server a turn to see what came before.
    client.Send("POST / HTTP/1.1\r\nContent-Length: 900\r\n\r\n" + std::string(size_bytes, 'x'));
    Fetch(port, "GET", "/");
  };
  SocketClient large(port);
  SocketClient small(port);
  begin_upload(large, 700);
  begin_upload(small, 400);
  EXPECT_EQ(large.ReadResponse().status, 429);
  small.Send(std::string(500, 'x'));
  EXPECT_EQ(small.ReadResponse().status, 200);

  // Uploads that were refused, finished or abandoned no longer count.
  begin_upload(SocketClient(port), 700);
  SocketClient later(port);
  begin_upload(later, 899);
  later.Send("x");
  EXPECT_EQ(later.ReadResponse().status, 200);
}

TEST_F(HttpServerTest, AClientBeyondTheLimitIsRefusedAndAProbeIsNot) {
  const int port = Start({.max_connections = 2});
  const SocketClient first(port);
  const auto streaming = Hold(first);
  std::optional<SocketClient> second(port);
  const auto last_in = Hold(*second);

  const std::string post = "POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\nx";
  // Fewer than 300 connections may exceed the limit at once, so this passes only if each refused
  // connection stops being counted.
  for (int i = 0; i < 300; ++i) {
    const RawResponse refused = Answer(post);
    ASSERT_EQ(refused.status, 429);
    ASSERT_EQ(refused.body, "all 2 connections are in use; try again");
  }
  RawResponse probe = Fetch(port, "GET", "/");
  EXPECT_EQ(probe.status, 200);
  EXPECT_EQ(probe.headers["connection"], "close");
  EXPECT_EQ(SocketClient(port).ReadUntilClosed(), "");

  second.reset();
  EXPECT_TRUE(disconnects_.Take());
  EXPECT_EQ(Answer(post).status, 200);
  EXPECT_FALSE(streaming->disconnected());
}

TEST_F(HttpServerTest, AnIdleConnectionMakesWayAndABusyOneDoesNot) {
  const int port = Start({.max_connections = 2});
  const SocketClient busy(port);
  const auto responder = Hold(busy);
  SocketClient idle(port);
  for (int tries = 0; Answer("POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\nx").status == 429;
       ++tries) {
    ASSERT_LT(tries, 600);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  EXPECT_EQ(idle.ReadUntilClosed(), "");
  EXPECT_FALSE(responder->disconnected());
}

TEST_F(HttpServerTest, TakesOneFieldAsLongAsTheLargestHeaderLimit) {
  Start({.max_header_bytes = kLargestHeaderBytes});
  const std::string start = "GET / HTTP/1.1\r\na:";
  const std::string value(kLargestHeaderBytes - start.size() - 4, 'x');
  EXPECT_EQ(Answer(start + value + "\r\n\r\n").status, 200);
  EXPECT_EQ(Answer(start + value + "x\r\n\r\n").status, 431);
}

TEST_F(HttpServerTest, TakesMoreConnectionsThanTheSoftLimitOnFiles) {
  rlimit limit{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
  limit.rlim_cur = 64;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  const int port = Start();
  std::list<SocketClient> clients;
  for (int i = 0; i < 100; ++i) Hold(clients.emplace_back(port));
  EXPECT_TRUE(disconnects_.empty());
}

TEST_F(HttpServerTest, EndsConnectionsThatStall) {
  const int port =
      Start({.idle_timeout = absl::Milliseconds(500), .client_timeout = absl::Milliseconds(20)});
  SocketClient idle(port);
  EXPECT_EQ(Answer("POST / HTTP/1.1\r\nContent-Length: 5\r\n\r\nab").status, 408);

  SocketClient patient(port);
  const auto responder = Hold(patient);
  const SocketClient deaf(port);
  Hold(deaf)->Send({200, {}, std::string(size_t{32} << 20, 'x')});
  EXPECT_TRUE(disconnects_.Take());
  EXPECT_EQ(idle.ReadUntilClosed(), "");
  responder->Send({200, {}, "a slow handler is no stall"});
  EXPECT_EQ(patient.ReadResponse().status, 200);
}

TEST_F(HttpServerTest, NoticesADisconnectWhileNothingIsWritten) {
  const auto responder = Hold(SocketClient(Start()));
  EXPECT_TRUE(disconnects_.Take());
  EXPECT_TRUE(responder->disconnected());
  responder->OnDisconnect([this] { disconnects_.Put(true); });
  EXPECT_TRUE(disconnects_.Take());
}

TEST_F(HttpServerTest, NoticesThatTheReaderOfASilentStreamHasLeft) {
  const int port = Start();
  for (const char* version : {"1.1", "1.0"}) {
    std::optional<SocketClient> client(port);
    client->Send(fmt::format("GET /hold HTTP/{}\r\n\r\n", version));
    const auto responder = held_.Take();
    responder->Begin({200, {{"content-type", "text/event-stream"}}, ""});
    client->ReadHead();  // With nothing unread, closing sends no reset.
    client.reset();
    EXPECT_TRUE(disconnects_.Take());
  }
}

TEST_F(HttpServerTest, AnswersAllRequestsOfAClientThatHasHalfClosed) {
  SocketClient client(Start());
  client.Send("GET /hold HTTP/1.1\r\n\r\nPUT / HTTP/1.1\r\n\r\nGET /cut");
  client.CloseSending();
  EXPECT_EQ(client.Read(2), "HT");  // The server has seen the end, and has probed twice.
  held_.Take()->Send({201, {}, "first"});
  EXPECT_EQ(client.Read(18), "TP/1.1 201 Created");
  EXPECT_THAT(client.ReadUntilClosed(),
              testing::MatchesRegex(".*\r\nfirstHTTP/1.1 200 .*PUT HTTP/1.1 400 .*had arrived"));
  EXPECT_TRUE(disconnects_.empty());
}

TEST_F(HttpServerTest, AStreamGoesOnAfterAHalfClose) {
  SocketClient client(Start());
  const auto responder = Hold(client);
  responder->Begin({200, {}, "one"});
  client.ReadHead();
  EXPECT_EQ(client.ReadChunk(), "one");
  client.CloseSending();
  EXPECT_EQ(client.Read(1), "0");  // This is a probe: the first digit of the next chunk's size.
  responder->Write("two");
  responder->End();
  EXPECT_EQ(client.ReadChunk(), "two");
  EXPECT_EQ(client.ReadChunk(), "");
  EXPECT_EQ(client.ReadUntilClosed(), "");
  EXPECT_TRUE(disconnects_.empty());
}

TEST_F(HttpServerTest, NoticesAClientThatHalfClosesAndLaterLeaves) {
  std::optional<SocketClient> client(Start());
  const auto responder = Hold(*client);
  client->CloseSending();
  client->Read(1);
  EXPECT_FALSE(responder->disconnected());
  client.reset();
  EXPECT_TRUE(disconnects_.Take());
}

TEST_F(HttpServerTest, DropsAStreamThatIsNotRead) {
  const SocketClient client(Start({.max_backlog_bytes = 1 << 20}));
  const auto responder = Hold(client);
  responder->Begin({});
  for (int i = 0; i < 4096 && !responder->disconnected(); ++i) {
    responder->Write(std::string(65536, 'x'));
  }
  EXPECT_TRUE(responder->disconnected());
  EXPECT_TRUE(disconnects_.Take());
  EXPECT_EQ(Fetch(server_->port(), "GET", "/").status, 200);
}

TEST_F(HttpServerTest, DropsTheLargestOfTooManyUnreadResponses) {
  const int port = Start({.max_unread_bytes = 50 << 20});
  const SocketClient large(port);
  const auto dropped = Hold(large);
  dropped->Send({200, {}, std::string(size_t{32} << 20, 'x')});
  SocketClient smaller(port);
  // Responses that were read or dropped no longer count against the limit.
  for (int turn = 0; turn < 3; ++turn) {
    Hold(smaller)->Send({200, {}, std::string(size_t{24} << 20, 'x')});
    if (turn == 0) {
      EXPECT_TRUE(disconnects_.Take());
    }
    EXPECT_EQ(smaller.ReadResponse().body.size(), size_t{24} << 20);
  }
  EXPECT_TRUE(dropped->disconnected());
}

TEST_F(HttpServerTest, WhatAStreamHoldsBackCountsAsUnread) {
  const SocketClient client(Start({.max_backlog_bytes = 1 << 30, .max_unread_bytes = 32 << 20}));
  const auto responder = Hold(client);
  responder->Begin({});
  for (int i = 0; i < 64 && !responder->disconnected(); ++i) {
    responder->Write(std::string(size_t{1} << 20, 'x'));
    Fetch(server_->port(), "GET", "/");  // The server has seen that piece by now.
  }
  EXPECT_TRUE(responder->disconnected());
}

TEST_F(HttpServerTest, StoppingLetsRequestsInProgressFinish) {
  const int port = Start();
  SocketClient idle(port);
  SocketClient busy(port);
  const auto responder = Hold(busy);
  const std::jthread stopper([this] { server_->Stop(absl::Seconds(60)); });
  EXPECT_EQ(idle.ReadUntilClosed(), "");
  EXPECT_THROW(SocketClient{port}, std::system_error);
  responder->Send({200, {}, "done"});
  RawResponse response = busy.ReadResponse();
  EXPECT_EQ(response.body, "done");
  EXPECT_EQ(response.headers["connection"], "close");
}

TEST_F(HttpServerTest, StoppingDisconnectsTheRestAndRespondersOutliveIt) {
  SocketClient client(Start());
  const auto responder = Hold(client);
  server_.reset();
  EXPECT_FALSE(disconnects_.empty());
  responder->Send({200, {}, "too late"});
  EXPECT_EQ(client.ReadUntilClosed(), "");
}

TEST_F(HttpServerTest, NamesAPortInUseAndTakesItOnceFree) {
  const int port = Start();
  SocketClient client(port);
  Hold(client);
  EXPECT_TRUE(FailsWith(HttpServer::Bind("127.0.0.1", port),
                        fmt::format("127.0.0.1:{0}: port {0} is already in use", port)));
  server_.reset();
  EXPECT_EQ(Must(HttpServer::Bind("localhost", port))->url(),
            fmt::format("http://localhost:{}", port));
  EXPECT_TRUE(FailsWith(HttpServer::Bind("127.0.0.1", 65536), "ports run from 0 to 65535"));
}

}  // namespace
}  // namespace rekindle
