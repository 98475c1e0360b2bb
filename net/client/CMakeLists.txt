rekindle_library(net_client core_base net_tls)
target_link_libraries(net_client PRIVATE Boost::headers OpenSSL::Crypto OpenSSL::SSL
  cpprestsdk::cpprest)
