cmake_minimum_required(VERSION 3.18)
project(pytracer LANGUAGES CXX)

option(PYTRACER_WERROR "Treat compiler warnings as errors" OFF)
option(PYTRACER_PYTHON_MODULE "Build the Python module that reads rings and traces" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${PYTRACER_WERROR}>:-Werror>)

# Preloaded into every process of a job, shells included, so it may need nothing but libc.
file(GLOB recorder_sources CONFIGURE_DEPENDS csrc/recorder/*.cpp)
add_library(pytracer SHARED ${recorder_sources})
target_include_directories(pytracer PUBLIC csrc)
target_compile_options(pytracer PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions -fno-rtti -fno-threadsafe-statics>
    -fvisibility=hidden -fno-semantic-interposition -fno-plt)
target_link_libraries(pytracer PRIVATE dl pthread c gcc)
target_link_options(pytracer PRIVATE
    -nodefaultlibs LINKER:--as-needed LINKER:-z,nodelete LINKER:-z,defs LINKER:-Bsymbolic-functions)
set_target_properties(pytracer PROPERTIES LINKER_LANGUAGE CXX)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
include(csrc/intercept/shims.cmake OPTIONAL)
install(TARGETS pytracer LIBRARY DESTINATION pytracer/_native)

# The dispatcher hook ships as source: it is compiled against the job's own torch.
install(DIRECTORY csrc/torch DESTINATION pytracer/_native/src)
install(FILES csrc/recorder/record.h csrc/recorder/recorder.h csrc/recorder/text.h
        DESTINATION pytracer/_native/src/recorder)
install(FILES pytracer/capture/sitecustomize.py DESTINATION pytracer/_native/boot)
if(SKBUILD_STATE STREQUAL "editable")  # another environment's Python must find the source too
    file(WRITE ${CMAKE_BINARY_DIR}/source.txt ${CMAKE_SOURCE_DIR}/pytracer)
    install(FILES ${CMAKE_BINARY_DIR}/source.txt DESTINATION pytracer/_native/boot)
endif()

if(PYTRACER_PYTHON_MODULE)
    find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
    find_package(pybind11 CONFIG REQUIRED)
    file(GLOB module_sources CONFIGURE_DEPENDS csrc/python/*.cpp csrc/analysis/*.cpp)
    pybind11_add_module(_readers NO_EXTRAS ${module_sources})
    target_include_directories(_readers PRIVATE csrc)
    target_compile_options(_readers PRIVATE -fwrapv)  # a damaged file's numbers may overflow
    target_link_libraries(_readers PRIVATE pthread)
    install(TARGETS _readers LIBRARY DESTINATION pytracer)

    # Traced processes load it, whatever their Python. It finds libpytracer.so's symbols there.
    add_library(_boxes MODULE csrc/boxes/module.cpp)
    target_include_directories(_boxes PRIVATE csrc)
    target_include_directories(_boxes SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
    target_compile_options(_boxes PRIVATE -fno-exceptions -fno-rtti -fvisibility=hidden)
    target_link_libraries(_boxes PRIVATE c gcc)
    target_link_options(_boxes PRIVATE -nodefaultlibs)
    set_target_properties(_boxes PROPERTIES PREFIX "" SUFFIX ".abi3.so")
    install(TARGETS _boxes LIBRARY DESTINATION pytracer/_native)
endif()
