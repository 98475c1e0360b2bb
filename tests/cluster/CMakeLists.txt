# This program needs a cluster, so test_kube_client.py runs it instead of CTest.
add_executable(kube_client_test client_test.cc)
target_compile_options(kube_client_test PRIVATE -O0 -Wno-error=invalid-pch)
target_precompile_headers(kube_client_test REUSE_FROM test_headers)
target_link_libraries(kube_client_test PRIVATE controller_kube test_support GTest::gmock_main)
