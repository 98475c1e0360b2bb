rekindle_test(net_client_test net_client OpenSSL::Crypto)
