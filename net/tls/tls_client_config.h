#pragma once

#include <memory>
#include <string>

#include "core/base/status.h"

struct ssl_ctx_st;

namespace rekindle {

struct TlsClientOptions {
  std::string authorities_pem;  // They replace the system's. Empty: the system's.
  std::string certificate_pem;  // The client's own, and then its chain. May be empty.
  std::string key_pem;
  bool verify = true;
};

// Whom a client trusts, and who it says it is. Thread-safe.
class TlsClientConfig {
 public:
  static StatusOr<std::shared_ptr<const TlsClientConfig>> Parse(const TlsClientOptions& options);
  virtual ~TlsClientConfig() = default;

  virtual bool verifies() const = 0;
  virtual void Configure(ssl_ctx_st* context) const = 0;
};

}  // namespace rekindle
