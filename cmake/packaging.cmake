# What `cmake --install` copies, and the Debian package that `cpack` makes of it.

# The program looks for its CUDA module beside itself, and a module does not belong in bin/. So both
# get a folder of their own, and bin/ a relative link, which survives a move of the prefix.
install(TARGETS rekindle DESTINATION lib/rekindle)
file(CREATE_LINK ../lib/rekindle/rekindle ${PROJECT_BINARY_DIR}/cli/rekindle.link SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/cli/rekindle.link DESTINATION bin RENAME rekindle)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION share/doc/rekindle)
install(DIRECTORY docs DESTINATION share/doc/rekindle)
install(DIRECTORY charts/rekindle/dashboards DESTINATION share/rekindle)

if(TARGET rekindle_cuda)
  # The toolkit's folder stays on the module's search path. If that path were rewritten on
  # installing, CMake would pad the built module's path with an empty entry, which means the working
  # directory.
  set_target_properties(rekindle_cuda PROPERTIES
    INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS rekindle_cuda DESTINATION lib/rekindle)
  # cuBLASLt is only suggested: Debian 12 lacks this version, and on CPUs the program needs none.
  find_package(CUDAToolkit QUIET)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    libcublas-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR})
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "Rekindle maintainers" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "LLM server with a tiered KV cache")
set(CPACK_PACKAGE_DESCRIPTION
  "Serves LLMs through the OpenAI API, and keeps each conversation's KV cache in
device memory, host memory, on NVMe and on a shared volume.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates) # Models are downloaded over HTTPS.
include(CPack)
