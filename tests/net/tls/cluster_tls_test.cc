// The tests with eavesdroppers and impostors need another TLS implementation, and are in
// tests/e2e/routing/test_cluster_tls.py.
#include <gtest/gtest.h>

#include <atomic>
#include <mutex>

#include "net/client/http_client.h"
#include "net/server/http_server.h"
#include "net/tls/tls_session.h"
#include "tests/support/mailbox.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

// The server answers with the bearer token and the body that it was sent.
class ClusterTlsTest : public testing::Test, private HttpHandler {
 protected:
  ClusterTlsTest() {
    Accept({""});
    server_->UseTls([this] {
      ++identity_calls_;
      const std::lock_guard lock(mutex_);
      return identity_;
    });
    url_ = Must(ParseHttpUrl(server_->url()));
    server_->Serve(*this);
    client_->Start("client");
  }

  void Accept(const std::vector<std::string>& tokens) {
    const std::lock_guard lock(mutex_);
    identity_ = std::make_shared<TlsIdentity>(TlsIdentity::ForCluster(tokens));
  }

  StatusOr<std::string> Call(const std::string& token, const std::string& body = "") {
    const auto answer = std::make_shared<std::string>();
    ClientRequest request;
    request.server = url_;
    request.path = "/";
    request.cluster_token = token;
    request.content_type = "text/plain";
    request.body = body;
    request.keep_connection = absl::Hours(1);
    request.on_body = [answer](int, std::string_view piece) { *answer += piece; };
    request.on_end = [this](const StatusOr<int>& status) { ends_.Put(status.status()); };
    client_->Post([this, request] { client_->Send(request); });
    RETURN_IF_ERROR(ends_.Take());
    return *answer;
  }

  void Handle(ServerRequest request, std::shared_ptr<Responder> responder) override {
    responder->Send({200, {}, std::string(request.BearerToken()) + request.body});
  }
  ServerResponse Refuse(int status, std::string_view) override { return {status, {}, {}}; }

  std::mutex mutex_;
  std::shared_ptr<const TlsIdentity> identity_;
  std::atomic<int> identity_calls_ = 0;  // The server makes one call for each new connection.
  HttpUrl url_;
  Mailbox<Status> ends_;
  const std::unique_ptr<HttpServer> server_ = Must(HttpServer::Bind("127.0.0.1", 0));
  const std::unique_ptr<HttpClient> client_ = HttpClient::Create();
};

TEST_F(ClusterTlsTest, OnlyASharedTokenConnects) {
  EXPECT_TRUE(FailsWith(Call("a"), "another cluster token"));
  Accept({"a", "b"});
  EXPECT_TRUE(FailsWith(Call(""), "another cluster token"));
  EXPECT_TRUE(FailsWith(Call("c"), "another cluster token"));
  EXPECT_EQ(Must(Call("a")), "a");
  EXPECT_EQ(Must(Call("b")), "b");
}

TEST_F(ClusterTlsTest, LargeExchangesShareOneConnection) {
  const int calls_before = identity_calls_;
  const std::string body(size_t{5} << 20, 'x');
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(Must(Call("", body)) == body);
  EXPECT_EQ(identity_calls_ - calls_before, 1);
}

TEST_F(ClusterTlsTest, AServerThatKnowsTheOldTokenIsNotSentTheNew) {
  Accept({"old"});
  EXPECT_EQ(Must(Call("old")), "old");
  EXPECT_TRUE(FailsWith(Call("new"), "another cluster token"));
}

}  // namespace
}  // namespace rekindle
