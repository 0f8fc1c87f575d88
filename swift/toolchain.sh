#!/bin/sh
# Prints the folder that holds the `swift` command.
#
# Debian 12 has no Swift 6, so if none is on the PATH, this unpacks Debian 13's, with the libraries
# that it needs, into build/swift-toolchain (2.5 GB). That needs no root, and changes nothing else.
set -eu
if found=$(command -v swift); then
  dirname "$found"
  exit
fi

top=$(cd "$(dirname "$0")/.." && pwd)/build/swift-toolchain
root=$top/root
bin=$root/usr/libexec/swift/bin

private_apt() {
  apt-get -qq -o Dir::Etc::SourceList="$top/apt/sources.list" -o Dir::Etc::SourceParts=- \
    -o Dir::State::Lists="$top/apt/lists" -o Dir::State::Status="$top/apt/status" \
    -o Dir::Cache="$top/apt" -o Debug::NoLocking=1 "$@"
}

unpack() {
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')
  mkdir -p "$top/apt/lists/partial" "$top/apt/archives/partial"
  : >"$top/apt/status"
  keys=/usr/share/keyrings/debian-archive-keyring.gpg
  echo "deb [signed-by=$keys] $mirror trixie main" >"$top/apt/sources.list"
  private_apt update
  private_apt install -y --download-only --no-install-recommends swiftlang libstdc++-14-dev
  for package in "$top"/apt/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
  rm -r "$top/apt"
  ln -s usr/lib "$root/lib"
  ln -s usr/lib64 "$root/lib64"
}

# The tools, and the programs that they link, need Debian 13's C library and its dynamic loader.
relocate() {
  libraries=$root/usr/lib/$(uname -m)-linux-gnu
  loader=$(echo "$libraries"/ld-linux-*.so.*)
  # Unlike a RUNPATH, an RPATH also applies to the dependencies of a library.
  for file in "$bin"/clang-[0-9]* "$bin"/lld "$bin"/llvm-ar "$bin"/swift-driver \
    "$bin"/swift-format "$bin"/swift-frontend "$bin"/swift-package "$bin"/swift-plugin-server \
    "$bin"/../lib/swift/linux/*.so; do
    own=$(patchelf --print-rpath "$file")
    patchelf --force-rpath --set-rpath "${own:+$own:}$libraries" "$file"
    case $file in *.so) ;; *) patchelf --set-interpreter "$loader" "$file" ;; esac
  done
  # Clang reads these flags on each run. They affect only linking, so the headers stay this system's.
  for driver in clang clang++; do
    printf '%s\n' "-B$libraries" "-L$libraries" "-Wl,--sysroot=$root,--dynamic-linker=$loader" \
      "-Wl,--disable-new-dtags,-rpath,$libraries" >"$bin/$driver.cfg"
  done
}

if [ ! -e "$top/ready" ]; then
  if ! command -v apt-get >/dev/null || ! command -v patchelf >/dev/null; then
    echo "Install Swift 6, or on Debian the packages in requirements/swift.txt." >&2
    exit 1
  fi
  rm -rf "$top"
  unpack >&2
  relocate >&2
  touch "$top/ready"
fi
echo "$bin"
