# The NCCL and HCCL shims. The stamp kernel ships as PTX, so building needs no CUDA toolkit.
file(GLOB shim_sources CONFIGURE_DEPENDS
    csrc/intercept/*.cpp csrc/nccl/*.cpp csrc/hccl/*.cpp csrc/device/*.cpp)
target_sources(pytracer PRIVATE ${shim_sources})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS csrc/device/stamp.ptx)
file(READ csrc/device/stamp.ptx stamp_ptx)
file(CONFIGURE OUTPUT generated/stamp_ptx.h
     CONTENT "constexpr char kStampPtx[] = R\"ptx(@stamp_ptx@)ptx\";\n" @ONLY)
target_include_directories(pytracer PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
