# Sourced by the other scripts: goes to the top of the checkout and sets the defaults that they share.
caller=$PWD
cd "$(dirname "$0")/.."
: "${BUILD:=build}" "${JOBS:=$(getconf _NPROCESSORS_ONLN)}"

# Homebrew keeps these formulae off the default search paths.
if command -v brew >/dev/null; then
    opt=$(brew --prefix)/opt
    export PKG_CONFIG_PATH="${PKG_CONFIG_PATH:+$PKG_CONFIG_PATH:}$opt/curl/lib/pkgconfig"
    export PATH="$PATH:$opt/llvm/bin"
fi
