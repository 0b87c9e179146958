# Installs tools under .tools, once. Sourced from the repository's root.
# shellcheck shell=bash

# conda_tools NAME PACKAGE...
conda_tools() {
    local prefix=$PWD/.tools/$1
    shift
    [ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "This step needs micromamba on the PATH, to install $* from conda-forge" >&2
        return 1
    fi
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >/dev/null
    echo "$*" >"$prefix/installed"
}

# pip_into ENVIRONMENT PACKAGE...: makes the environment, if need be. It borrows the newer pip in .venv.
pip_into() {
    local prefix=$1
    shift
    [ -x "$prefix/bin/python" ] || .venv/bin/python -m venv --without-pip "$prefix"
    .venv/bin/pip --python "$prefix" install --quiet --disable-pip-version-check "$@"
}

# python_tools PACKAGE...: in an environment of their own, so that they hold back none of the project's packages.
python_tools() {
    pip_into .tools/python "$@"
    PATH=$PATH:$PWD/.tools/python/bin
}

# prometheus and promtool, from Debian's packages. They are only unpacked: installing them would start a service.
prometheus_tools() {
    local prefix=$PWD/.tools/prometheus package
    PATH=$PATH:$prefix/usr/bin
    for package in prometheus promtool; do # before Debian 13, the first package holds both
        command -v $package >/dev/null && continue
        mkdir -p "$prefix"
        [ "$(id -u)" != 0 ] || apt-get update -qq || true # a new machine has no package lists
        (cd "$prefix" && apt-get download -qq $package && dpkg-deb --extract "$package"_*.deb .)
    done
}
