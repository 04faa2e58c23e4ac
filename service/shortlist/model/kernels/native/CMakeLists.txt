cmake_minimum_required(VERSION 3.24)
project(shortlist_kernels LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Exactness needs every rounding to be the one that the source spells out.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-fast-math)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c *.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source IN LISTS sources)
  file(SHA256 ${source} hash)
  string(SHA256 digest "${digest}${hash}")
endforeach()

add_library(kernels STATIC dispatch.c panels.c tiles.c)
target_compile_definitions(kernels PRIVATE SOURCE_DIGEST="${digest}")
target_include_directories(kernels PUBLIC .)
target_link_libraries(kernels PUBLIC m)

# The rest of the arguments are the compiler's flags for that instruction set.
function(add_variant variant)
  string(REPLACE _ - name ${variant})
  add_library(${variant} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/variant.c)
  target_compile_options(${variant} PRIVATE ${ARGN})
  target_compile_definitions(
    ${variant} PRIVATE VARIANT=${variant} VARIANT_NAME="${name}" SIMD_LAYER="${variant}.h")
  target_sources(kernels PRIVATE $<TARGET_OBJECTS:${variant}>)
  target_compile_definitions(kernels PRIVATE HAS_${variant})
endfunction()

add_variant(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64)$")
  add_variant(avx2 -mavx2 -mfma -mf16c)
  add_variant(avx512_vnni -mavx512f -mavx512bw -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # GCC's early scheduling pass lifts every load to the top of a tile, and then spills them.
  add_variant(neon_dotprod -march=armv8.2-a+dotprod $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()

add_library(shortlist_kernels MODULE hook.c operations.c store.c tap.c)
target_link_libraries(shortlist_kernels PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,kernels> -pthread)
install(TARGETS shortlist_kernels DESTINATION shortlist/model/kernels)
