#include "controller/kube/credentials.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle::kube {
namespace {

class KubeconfigTest : public testing::Test {
 protected:
  StatusOr<Credentials> Read(const std::string& text) {
    WriteFile(folder_.path() / "config", text);
    return ReadKubeconfig(folder_.path() / "config");
  }

  StatusOr<Credentials> Read(const std::string& cluster, const std::string& user) {
    return Read(fmt::format(R"(
current-context: b
contexts: [{{name: a}}, {{name: b, context: {{cluster: c, user: u, namespace: llm}}}}]
clusters: [{{name: c, cluster: {{server: "https://api.example:6443/", {}}}}}]
users: [{{name: u, user: {{{}}}}}])",
                            cluster, user));
  }

  TempFolder folder_;
};

TEST_F(KubeconfigTest, FollowsTheCurrentContextAndARotatingToken) {
  WriteFile(folder_.path() / "token", "first\n");
  const Credentials credentials = Must(Read("", "tokenFile: token"));
  EXPECT_EQ(credentials.server, "https://api.example:6443");
  EXPECT_EQ(credentials.default_namespace, "llm");
  EXPECT_EQ(Must(BearerToken(credentials)), "first");
  WriteFile(folder_.path() / "token", "second");
  EXPECT_EQ(Must(BearerToken(credentials)), "second");
}

TEST_F(KubeconfigTest, SaysWhatIsWrong) {
  EXPECT_TRUE(FailsWith(Read(""), "no current-context"));
  EXPECT_TRUE(FailsWith(Read("a: [1"), "config:1: not a kubeconfig"));
  EXPECT_TRUE(FailsWith(Read("current-context: x"), "no context named \"x\""));
  EXPECT_TRUE(FailsWith(Read("", "exec: {command: aws}"), "\"exec\" is not supported"));
  EXPECT_TRUE(FailsWith(Read("", "tokenFile: gone"), "gone"));
  EXPECT_TRUE(FailsWith(Read("certificate-authority-data: '!'", ""), "not base64"));
  EXPECT_TRUE(FailsWith(Read("certificate-authority-data: YWJj", ""), "not a PEM certificate"));
  EXPECT_TRUE(FailsWith(Read("", "client-key-data: YWJj"), "client certificate is missing"));
}

}  // namespace
}  // namespace rekindle::kube
