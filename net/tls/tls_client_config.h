#pragma once

#include <memory>
#include <string>

#include "core/base/status.h"

struct ssl_ctx_st;

namespace rekindle {

struct TlsClientOptions {
  std::string authorities_pem;  // If any authorities are given, they replace the system's.
  std::string certificate_pem;  // The client's certificate and then its chain. It may be empty.
  std::string key_pem;
  bool verify = true;
};

// Says which servers a client trusts, and which certificate it presents. Thread-safe.
class TlsClientConfig {
 public:
  static StatusOr<std::shared_ptr<const TlsClientConfig>> Parse(const TlsClientOptions& options);
  virtual ~TlsClientConfig() = default;

  virtual bool verifies() const = 0;
  virtual void Configure(ssl_ctx_st* context) const = 0;
};

}  // namespace rekindle
