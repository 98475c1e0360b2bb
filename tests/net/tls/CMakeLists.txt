rekindle_test(net_tls_test net_client net_server net_tls)
