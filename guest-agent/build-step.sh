#!/run/ramet/.tools/busybox sh
# shellcheck shell=busybox
# The steps of a build that aren't the user's own commands. Every command here is BusyBox's own, so they work in any
# image. OWNER is UID:GID, and paths are absolute.
#
#   build-step.sh copy ARCHIVE SOURCE DESTINATION OWNER MODE
#   build-step.sh directory PATH OWNER
#   build-step.sh user NAME [sudo]
#   build-step.sh docker
set -eu
umask 022
# Patterns are expanded, but nothing is split.
IFS=

fail() {
  printf '%s\n' "$1" >&2
  exit 1
}

exists() { [ -e "$1" ] || [ -L "$1" ]; }

# Only what it makes goes to the owner.
directory() {
  [ ! -d "$1" ] || return 0
  directory "$(dirname "$1")" "$2"
  [ ! -d "$1" ] || return 0
  mkdir "$1"
  chown "$2" "$1"
}

# place FROM TO: directories merge, also through a link, and all else is replaced.
place() {
  if [ -d "$1" ] && [ ! -L "$1" ] && [ -d "$2" ]; then
    local entry
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
      if exists "$entry"; then place "$entry" "$2/${entry##*/}"; fi
    done
  elif [ -d "$2" ] && [ ! -L "$2" ]; then
    fail "$2 is a directory, and a file can't take its place"
  else
    rm -f "$2"
    mv "$1" "$2"
  fi
}

copy() {
  local archive=$1 source=$2 destination=$3 owner=$4 mode=$5 files=$1.files match
  rm -rf "$files"
  mkdir "$files"
  case $(xxd -p -l 2 "$archive") in
    1f8b) tar -xzf "$archive" -C "$files" ;;
    *) tar -xf "$archive" -C "$files" ;;
  esac
  chown -hR "$owner" "$files"
  [ -z "$mode" ] || find "$files" ! -type l -exec chmod "$mode" {} +

  # The archive has only what the pattern chose, so after a ** that is all that is left.
  case /$source in */'**'*) source=${source%%'**'*} ;; esac
  # shellcheck disable=SC2086
  if exists "$files/$source"; then set -- "$files/$source"; else set -- "$files"/$source; fi
  exists "$1" || fail "nothing that was uploaded matches $source"
  [ $# = 1 ] || destination=$destination/
  for match; do
    if [ -d "$match" ] && [ ! -L "$match" ]; then
      directory "$destination" "$owner"
      place "$match" "$destination"
    elif [ -d "$destination" ] || [ -z "${destination##*/}" ]; then
      directory "$destination" "$owner"
      place "$match" "$destination/${match##*/}"
    else
      directory "$(dirname "$destination")" "$owner"
      place "$match" "$destination"
    fi
  done
  rm -rf "$files" "$archive"
}

# Whether column $2 of the file $1 has the value $3.
listed() { cut -d: -f"$2" "$1" | grep -qxF -- "$3"; }

# The file may not end with a newline.
append() {
  [ -z "$(tail -c1 "$1")" ] || echo >>"$1"
  printf '%s\n' "$2" >>"$1"
}

user() {
  local name=${1%%:*} id=1000 group shell=/bin/sh
  case $name in
    '' | -* | *[!A-Za-z0-9._-]*) fail "a user's name has only letters, digits, '.', '_' and '-'" ;;
    *[!0-9]*) ;;
    *) return ;; # A number needn't be listed.
  esac
  mkdir -p /etc
  touch /etc/passwd /etc/group
  if ! listed /etc/passwd 1 "$name"; then
    [ "$name" != root ] || id=0
    while listed /etc/passwd 3 $id || listed /etc/group 3 $id; do id=$((id + 1)); done
    listed /etc/group 1 "$name" || append /etc/group "$name:x:$id:"
    group=$(awk -F: -v name="$name" '$1 == name {print $3; exit}' /etc/group)
    [ ! -x /bin/bash ] || shell=/bin/bash
    append /etc/passwd "$name:x:$id:$group::/home/$name:$shell"
    [ ! -f /etc/shadow ] || append /etc/shadow "$name:*:::::::"
    mkdir -p "/home/$name"
    chown "$id:$group" "/home/$name"
  fi
  [ $# = 2 ] || return 0
  mkdir -p /etc/sudoers.d
  # sudo skips a file with a dot in its name.
  (umask 227 && echo "\"$name\" ALL=(ALL:ALL) NOPASSWD: ALL" >"/etc/sudoers.d/ramet-${name//./_}")
}

# Starts the daemon if systemd would have.
docker() {
  exists /etc/systemd/system/multi-user.target.wants/docker.service || return 0
  [ ! -S /var/run/docker.sock ] || return 0
  # On a slow node it gives up waiting for containerd, and systemd would start it again.
  for _ in 1 2 3 4 5; do
    dockerd >/var/log/dockerd.log 2>&1 &
    while kill -0 $! 2>/dev/null; do
      if grep -qs 'API listen on' /var/log/dockerd.log; then return; fi
      sleep 1
    done
  done
  fail "$(tail /var/log/dockerd.log)"
}

"$@"
