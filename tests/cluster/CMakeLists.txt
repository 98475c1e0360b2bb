# This program needs a cluster, so test_kube_client.py runs it instead of CTest.
add_executable(kube_client_test client_test.cc)
rekindle_compile_as_test(kube_client_test)
target_link_libraries(kube_client_test PRIVATE controller_kube test_support GTest::gmock_main)
