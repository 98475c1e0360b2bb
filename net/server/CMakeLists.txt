rekindle_library(net_server core_base net_tls)
target_link_libraries(net_server PRIVATE Boost::headers)
