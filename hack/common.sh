# shellcheck shell=bash disable=SC2034
# What the scripts in hack/ share.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${RAMET_CACHE:-$HOME/.cache/ramet}
export PATH=$PATH:/usr/sbin:/sbin

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# The mirror from which apt takes Debian 12. Needs apt's lists.
debian_mirror() {
  # shellcheck disable=SC2016 # apt expands it.
  apt-get indextargets --format '$(REPO_URI)' 'Identifier: Packages' 'Codename: bookworm' |
    sed -n 1p | grep . || die "apt has no source for Debian 12 (bookworm)"
}

# cached NAME RECIPE COMMAND...
# Runs COMMAND with an empty $cache/NAME as its last argument, unless that directory was completed
# from the same RECIPE, which is any text.
cached() {
  local directory=$cache/$1 recipe=$2
  shift 2
  [[ -f $directory/.recipe && $(<"$directory/.recipe") == "$recipe" ]] && return
  rm -rf "$directory"
  mkdir -p "$directory"
  "$@" "$directory"
  echo "$recipe" >"$directory/.recipe"
}
