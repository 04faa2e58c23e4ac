# The property tests, as a program that can also be sanitized, or run under an emulator.
cmake_minimum_required(VERSION 3.24)
project(check LANGUAGES C)

set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
add_subdirectory(../../../service/shortlist/model/kernels/native native EXCLUDE_FROM_ALL)
# GCC 12 for Arm crashes when it vectorizes the references.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-tree-vectorize)
add_executable(check check.c attention.c formats.c matmul.c softmax.c)
target_link_libraries(check kernels)
add_dependencies(check shortlist_kernels) # So that all of the C is held to the warnings.

option(EMULATE_AVX512 "Also check the AVX-512 layer, with SIMDe's intrinsics in place of the CPU's")
if(EMULATE_AVX512)
  add_library(emulated OBJECT ${shortlist_kernels_SOURCE_DIR}/variant.c)
  target_include_directories(emulated SYSTEM PRIVATE emulated)
  target_compile_options(emulated PRIVATE -O1 -Wno-psabi)
  target_compile_definitions(
    emulated PRIVATE VARIANT=emulated VARIANT_NAME="avx512-vnni" SIMD_LAYER="avx512_vnni.h")
  target_compile_definitions(check PRIVATE EMULATED)
  target_link_libraries(check emulated)
endif()
