rekindle_library(net_streams core)
target_link_libraries(net_streams PRIVATE net_tls Boost::headers OpenSSL::SSL)
