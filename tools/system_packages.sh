#!/bin/sh
# Installs the system packages that the build needs, or names them if it may not.
set -eu
python=${1:-python3}
missing=
need() { "$@" >/dev/null 2>&1 || missing="$missing $package"; }

package=g++ && need "${CXX:-c++}" --version
package=cmake && need cmake --version
package=ninja-build && need ninja --version
package=git && need git --version
package=python3-venv && need "$python" -c 'import ensurepip, venv'
package=python3-dev && need "$python" -c '
import os, sysconfig
assert os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))'
[ -n "$missing" ] || exit 0

as_root=
[ "$(id -u)" = 0 ] || as_root="sudo -n"
if ! command -v apt-get >/dev/null || ! $as_root true 2>/dev/null; then
  echo "Install these (as Debian names them), then run make again:$missing" >&2
  exit 1
fi
$as_root apt-get update
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $missing
