# GCC warns that ThreadSanitizer ignores the fences that Asio adds to its own locking.
if(REKINDLE_SANITIZE STREQUAL thread)
  add_compile_options(-Wno-tsan)
endif()

add_library(net_tls STATIC cluster_tls.cc tls.cc)
target_link_libraries(net_tls PUBLIC core PRIVATE OpenSSL::SSL)

add_library(net_http_server STATIC http_connection.cc http_exchange.cc http_server.cc http_wire.cc)
target_link_libraries(net_http_server PUBLIC core net_tls PRIVATE Boost::headers)

rekindle_subfolders()
