# shellcheck shell=bash disable=SC2034
# The shell's end of bash.py. $2, $3 and $4 are files: a cell's code, its steps, and the reports.

__ramet_code=$2 __ramet_steps=$3 __ramet_reports=$4
declare -A __ramet_hidden=()

# Only a cell gets the real outputs, so that prompts and traces of these functions go nowhere.
exec {__ramet_stdout}>&1 {__ramet_stderr}>&2 >/dev/null 2>&1
unset HISTFILE

# __ramet_begin COUNT
__ramet_begin() {
  local __ramet_step __ramet_name __ramet_value
  while IFS= builtin read -rd '' __ramet_step && IFS= builtin read -rd '' __ramet_name &&
    IFS= builtin read -rd '' __ramet_value; do
    case $__ramet_step in
      reseed) RANDOM=$SRANDOM ;;
      unset) builtin unset -v "$__ramet_name" ;;
      # "=" and the value that it hides, or nothing if there is none.
      override) __ramet_hidden[$__ramet_name]=${!__ramet_name+=${!__ramet_name}} ;;&
      set | override) builtin export "$__ramet_name=$__ramet_value" ;;
    esac
  done <"$__ramet_steps"
  builtin echo "began $1 " >>"$__ramet_reports"
}

# __ramet_end COUNT
__ramet_end() {
  local __ramet_status=$? __ramet_name
  # Or else any failure in a later cell would end the shell.
  builtin set +e
  for __ramet_name in "${!__ramet_hidden[@]}"; do
    if [[ ${__ramet_hidden[$__ramet_name]} ]]; then
      builtin export "$__ramet_name${__ramet_hidden[$__ramet_name]}"
    else
      builtin unset -v "$__ramet_name"
    fi
  done
  __ramet_hidden=()
  builtin echo "ended $1 $__ramet_status" >>"$__ramet_reports"
}
