#!/bin/sh
# Installs Shortlist into a new virtual environment that also runs on CPUs older than this one.
# Usage: deploy/install-portable.sh FOLDER
#
# llama.cpp fixes its instruction set when it is compiled. So on x86-64 it is compiled twice, without
# AVX and with AVX2, and glibc 2.33 or later loads the better copy that the CPU can run.
set -eu
venv=$1
source=$(cd "$(dirname "$0")/.." && pwd)

# The first argument is ON or OFF for AVX2 and its companions, and the rest are pip's.
# pip's cache is off, since it would give back a wheel that was compiled with other arguments.
install_with_avx2() {
  arguments="-DGGML_NATIVE=OFF -DGGML_SSE42=ON"
  for feature in AVX AVX2 BMI2 F16C FMA; do arguments="$arguments -DGGML_$feature=$1"; done
  shift
  CMAKE_ARGS=$arguments "$venv/bin/python" "$source/scripts/install.py" \
    --no-cache-dir --constraint "$source/constraints.txt" "$@"
}

python3 -m venv "$venv"
install_with_avx2 OFF "$source"

if [ "$(uname -m)" = x86_64 ]; then
  scratch=$(mktemp -d)
  trap 'rm -r "$scratch"' EXIT
  install_with_avx2 ON --no-deps --target "$scratch" llama-cpp-python
  libraries=$(echo "$venv"/lib/python*/site-packages/llama_cpp/lib)
  install -D -t "$libraries/glibc-hwcaps/x86-64-v3" "$scratch/llama_cpp/lib/libggml-cpu.so.0"
fi
