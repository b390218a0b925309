# shellcheck shell=sh
# Functions that install a missing tool, for tests/run and .ci/run.

PATH=$PATH:/usr/sbin
cache=${XDG_CACHE_HOME:-$HOME/.cache}/headrace

# need PROGRAM DEBIAN_PACKAGE
need() {
    command -v "$1" >/dev/null && return
    if ! command -v apt-get >/dev/null; then
        echo "Install $1 and run this again. Debian's package is $2." >&2
        exit 1
    fi
    echo "Installing $2, for $1"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$2" >/dev/null
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# Where rustup cannot add the target, a second toolchain comes from conda-forge, and WASM_TOOLCHAIN names its programs.
need_wasm_target() {
    target=wasm32-unknown-unknown
    toolchain=$cache/rust-wasm
    [ -d "$(rustc --print target-libdir --target $target)" ] && return
    if [ ! -x "$toolchain/bin/cargo" ]; then
        rustup target add $target && return
        if ! command -v micromamba >/dev/null; then
            echo "Install Rust's $target target, or micromamba, and run this again." >&2
            exit 1
        fi
        micromamba create -q -y -p "$toolchain" -c conda-forge rust=1.96.0 rust-std-$target=1.96.0
    fi
    export WASM_TOOLCHAIN="$toolchain/bin"
}

# OpenSSL and librdkafka are built from source.
need cc build-essential
need make make
need perl perl
