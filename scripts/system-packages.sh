#!/bin/sh
# On Debian and its relatives, install what Python's venv, Qt, OpenGL and the window tests need.
set -eu
command -v apt-get >/dev/null || exit 0

missing=""
for package in python3-venv xvfb xauth fonts-dejavu-core libgl1 libegl1 libgl1-mesa-dri libglx-mesa0 \
    libdbus-1-3 libfontconfig1 libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0 \
    libxcb-keysyms1 libxcb-render-util0 libxcb-shape0 libxcb-xinerama0; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" || missing="$missing $package"
done
# Newer releases name this one differently.
ldconfig=$(command -v ldconfig || echo /sbin/ldconfig)
"$ldconfig" -p | grep -q libglib-2.0.so.0 || missing="$missing libglib2.0-0"
[ -n "$missing" ] || exit 0

echo "Installing system packages:$missing"
[ "$(id -u)" = 0 ] && as_root="" || as_root=sudo
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
