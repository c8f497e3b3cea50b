#!/bin/sh
# three_fixes.sh SANDBOX DIRECTORY TEST FIX...
#
# Forks a sandbox once for each shell command FIX, and runs that and then TEST in DIRECTORY. The first
# fork whose test passes is merged into the sandbox, as far as that directory goes.
set -eu
source=$1 directory=$2 test=$3
shift 3

group=fix-$$
trap 'kubectl delete sandbox "$group" --ignore-not-found >&2' EXIT
# If this script is killed, the ttl ends the forks.
forks=$(kubectl ramet fork "$source" --name "$group" --replicas $# --ttl 2h)
for fork in $forks; do
  kubectl ramet exec "$fork" -w "$directory" -- sh -c "$1" &
  shift
done
wait

for fork in $forks; do
  if kubectl ramet exec "$fork" -w "$directory" -- sh -c "$test"; then
    kubectl ramet diff "$fork" -- "$directory"
    kubectl ramet merge "$fork" --into "$source" -- "$directory"
    exit
  fi
done
echo "no fix passes the test" >&2
exit 1
