#!/usr/bin/env bash
# Run `cmnet enhance` and the engine's tests on emulated aarch64 CPUs. This checks correctness only.
#
# Usage: [QEMU_CPU=cortex-a72|cortex-a76] test/aarch64/run.sh [pytest arguments]
# Without QEMU_CPU, it runs on both CPUs.
#
# Needs x86_64 Linux with qemu-user-static and micromamba, and 9 GB in build/aarch64, most of it for
# PyTorch. It needs no root access and no binfmt_misc registration.
set -euo pipefail

if [[ -z ${QEMU_CPU-} ]]; then
  QEMU_CPU=cortex-a72 "$0" "$@"
  QEMU_CPU=cortex-a76 exec "$0" "$@"
fi

cd "$(dirname "$0")/../.."
case $QEMU_CPU in
  cortex-a72) # Raspberry Pi 4: ARMv8.0.
    part_number=d08 features='fp asimd crc32 cpuid'
    # On this CPU, PyPI's PyTorch raises SIGILL in a multithreaded matrix product. These tests run
    # it on one thread.
    default_tests=(
      test/engine/cpu/test_thread_pool.py test/engine/test_frames.py
      test/engine/cpu/test_render_kernel.py test/engine/test_temporal_filter.py test/engine/test_stream.py
      test/engine/cpu/test_resize_kernel.py test/engine/cpu/test_simd.py
    ) ;;
  cortex-a76) # Raspberry Pi 5: ARMv8.2, like the Jetson Orin's Cortex-A78AE.
    part_number=d0b features='fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp'
    default_tests=(test/engine) ;;
  *)
    echo "QEMU_CPU is '$QEMU_CPU'; expected cortex-a72 or cortex-a76" >&2
    exit 2 ;;
esac

for program in qemu-aarch64-static micromamba; do
  if ! command -v "$program" >/dev/null; then
    echo "$program is not on PATH; install qemu-user-static (apt) and micromamba" >&2
    exit 2
  fi
done

python_version=$(cat .python-version)
build_directory=$PWD/build/aarch64/python$python_version
host_prefix=$build_directory/x86_64
target_prefix=$build_directory/aarch64
export QEMU_LD_PREFIX=$target_prefix/aarch64-conda-linux-gnu/sysroot
export AARCH64_PYTHON=$target_prefix/bin/emulated-python
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
# A sourced ROS exports paths to x86_64 libraries, and the public clips are too long to emulate.
unset PYTHONPATH LD_LIBRARY_PATH CMNET_DATA PYTHONDONTWRITEBYTECODE

# Arguments: prefix, conda platform, additional package. The stamp marks a complete environment.
create_environment() {
  if [[ ! -e $1/created ]]; then
    rm -rf "$1"
    micromamba create --quiet --yes --prefix "$1" --platform "$2" \
      --override-channels --channel conda-forge "python=$python_version" "$3"
    touch "$1/created"
  fi
}

install_wheels() {
  "$host_prefix/bin/uv" pip install --quiet --python "$host_prefix/bin/python" --only-binary :all: \
    --constraint requirements/constraints.txt --requirement requirements/runtime.txt \
    --requirement requirements/opencv.txt pytest "$@"
}

# QEMU looks up absolute paths in QEMU_LD_PREFIX first. Without these files, LLVM would read the
# host's /proc/cpuinfo and select a generic CPU, and PyTorch would crash for lack of MIDR_EL1.
write_cpu_description() {
  mkdir -p "$QEMU_LD_PREFIX/proc"
  for ((index = 0; index < $(nproc --all); index++)); do
    local register_directory=$QEMU_LD_PREFIX/sys/devices/system/cpu/cpu$index/regs/identification
    mkdir -p "$register_directory"
    echo "0x00000000410f${part_number}0" >"$register_directory/midr_el1"
    printf '%s\t: %s\n' processor "$index" Features "$features" 'CPU implementer' 0x41 \
      'CPU architecture' 8 'CPU variant' 0x0 'CPU part' "0x$part_number" 'CPU revision' 0
    echo
  done >"$QEMU_LD_PREFIX/proc/cpuinfo"
}

# -0 makes this wrapper sys.executable, so Python subprocesses are emulated too.
write_python_wrapper() {
  printf '%s\n' '#!/bin/sh' 'exec qemu-aarch64-static -0 "$0" "${0%/*}/python" "$@"' >"$AARCH64_PYTHON"
  chmod +x "$AARCH64_PYTHON"
}

create_environment "$host_prefix" linux-64 uv
create_environment "$target_prefix" linux-aarch64 sysroot_linux-aarch64
install_wheels
# PyTorch is the tests' reference. Bytecode is portable, and the host compiles it much faster.
install_wheels --requirement requirements/extras/export.txt scikit-image --compile-bytecode \
  --python-platform aarch64-manylinux_2_28 --target "$target_prefix/lib/python$python_version/site-packages"
write_cpu_description
write_python_wrapper

nice "$host_prefix/bin/python" -m pytest --noconftest test/aarch64/check_enhance.py
nice "$AARCH64_PYTHON" -m pytest test/aarch64/check_target.py "${@:-${default_tests[@]}}"
