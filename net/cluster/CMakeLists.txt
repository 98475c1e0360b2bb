set(generated ${CMAKE_CURRENT_BINARY_DIR}/cluster.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/cluster.pb.h)
add_custom_command(OUTPUT ${generated} DEPENDS cluster.proto
  COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
    --proto_path=${CMAKE_CURRENT_SOURCE_DIR} cluster.proto)
add_library(net_cluster_messages STATIC ${generated})
target_include_directories(net_cluster_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(net_cluster_messages PUBLIC protobuf::libprotobuf-lite)

rekindle_library(net_cluster core net_client absl::random_random)
target_link_libraries(net_cluster PRIVATE net_cluster_messages)
