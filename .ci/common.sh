# shellcheck shell=bash
# Installers shared by the scripts here. Each needs root, and redoes only what changed.

# The tests' ordinary user has to read it, and `std/system` grants /opt.
tools=/opt/sbxc-ci

fail() {
  echo "$0: $*" >&2
  exit 1
}

((EUID == 0)) || fail "this needs root; \`cargo test\` does not"
command -v apt-get >/dev/null || fail "this needs Debian, or another system with apt"
umask 022

apt_install() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  apt-get update -q
  DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${missing[@]}"
}

# provide NAME INSTALLER WANTED...: fills $tools/NAME, unless it already holds just that.
provide() {
  local directory=$tools/$1 installer=$2
  shift 2
  [[ $(cat "$directory/complete" 2>/dev/null) == "$*" ]] && return
  rm -rf "$directory"
  mkdir -p "$tools"
  "$installer" "$directory" "$@"
  echo "$*" >"$directory/complete"
}

from_conda() {
  command -v micromamba >/dev/null || provide micromamba from_rattler micromamba=2.9.0
  PATH=$PATH:$tools/micromamba/bin micromamba create -qy -c conda-forge -p "$@"
}

# Debian 12 has no conda client. The conda project publishes its installer library on PyPI, which can fetch one.
from_rattler() {
  apt_install ca-certificates python3-venv
  provide rattler from_pypi py-rattler==0.28.0
  "$tools/rattler/bin/python" - "$@" <<'END'
import asyncio, sys
from rattler import VirtualPackage, install, solve

async def main(prefix, *wanted):
    packages = await solve(["conda-forge"], wanted, virtual_packages=VirtualPackage.detect())
    await install(packages, prefix, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
END
}

from_pypi() {
  /usr/bin/python3 -m venv "$1"
  "$1/bin/pip" install --quiet "${@:2}"
}

# The test of the `cargo` profile runs cargo behind rustup. Unless rustup is installed, this unpacks Debian's package,
# because installing that would remove Debian's cargo and rustc.
provide_rustup() {
  command -v rustup >/dev/null && return
  provide rustup unpack_rustup rustup
  PATH=$PATH:$tools/rustup/bin
}

unpack_rustup() {
  apt-get update -q
  mkdir -p "$1/bin"
  (cd "$1" && apt-get download rustup) ||
    fail "install rustup first, or use Debian 13 or later: this release has no package of it, nor has conda-forge"
  dpkg-deb --fsys-tarfile "$1"/rustup_*.deb | tar -x -C "$1/bin" --strip-components 3 ./usr/bin/rustup
}
