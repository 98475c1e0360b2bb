// TLS between the processes of a cluster: version 1.3 with an ephemeral key exchange, in which both
// sides prove that they know a pre-shared key derived from the cluster token. There are no
// certificates. docs/reference/formats.md gives the derivation.
#pragma once

#include <string>
#include <vector>

struct ssl_ctx_st;

namespace rekindle {

// Each function sets up a new `context` to speak only this kind of TLS. A cluster that has no token
// uses the empty string as its token.
void SetUpClusterClient(ssl_ctx_st* context, const std::string& token);
// The server accepts a client that has any of `tokens`.
void SetUpClusterServer(ssl_ctx_st* context, const std::vector<std::string>& tokens);

}  // namespace rekindle
