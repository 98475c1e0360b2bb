#include "net/client/fetch.h"

#include <gtest/gtest.h>
#include <openssl/crypto.h>

#include <cstdlib>

namespace rekindle {
namespace {

bool UseOpenSsl() { return OPENSSL_init_crypto(OPENSSL_INIT_ADD_ALL_CIPHERS, nullptr) == 1; }

// Exit handlers run in reverse order. So the one registered here sees OpenSSL as the client's
// threads see it just before they are joined.
[[noreturn]] void FetchAndExit() {
  FetchRequest request;
  request.url = "not a URL";
  const bool refused = !Fetch(request).ok();
  const bool registered = std::atexit([] { std::_Exit(UseOpenSsl() ? 0 : 1); }) == 0;
  if (!refused || !registered || !UseOpenSsl()) std::_Exit(2);
  std::exit(3);
}

TEST(FetchDeathTest, OpenSslOutlivesTheThreadsThatCloseConnections) {
  // This style starts a new process, which has not used OpenSSL.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(FetchAndExit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace rekindle
