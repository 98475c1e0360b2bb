rekindle_library(net_tls core_base)
target_link_libraries(net_tls PRIVATE OpenSSL::Crypto OpenSSL::SSL)
