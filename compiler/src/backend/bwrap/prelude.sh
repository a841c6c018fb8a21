sbxc_newline='
'
sbxc_work= sbxc_guard=

sbxc_refuse() {
  sbxc_remove_workspace
  sbxc_dismiss_guard
  printf 'sbxc: refused: %s\n' "$(printf %s "$1" | tr '\000-\037\177' '?')" >&2
  exit 125
}
sbxc_warn() { printf 'sbxc: warning: %s\n' "$(printf %s "$1" | tr '\000-\037\177' '?')" >&2; }
sbxc_stale() { sbxc_refuse "$1 has changed since this script was compiled; compile again"; }
sbxc_cannot_write() { sbxc_refuse "cannot write to $sbxc_work"; }
sbxc_make_workspace() {
  for sbxc_parent; do
    sbxc_work=$(mktemp -d -p "$sbxc_parent" 2>/dev/null) && sbxc_start_guard && return
  done
  sbxc_refuse "cannot make a temporary directory in any of: $*"
}
sbxc_remove_workspace() {
  [ -z "$sbxc_work" ] || rm -rf -- "$sbxc_work"
  sbxc_work=
}

# bubblewrap dies with its parent only once it is set up. So if this script is killed, a guard sees
# the end of a FIFO, and kills the processes that have this launch's random mark as an argument.
sbxc_start_guard() {
  sbxc_mark=sbxc_${sbxc_work##*/}
  mkfifo -m 600 -- "$sbxc_work/alive" || sbxc_cannot_write
  exec 3<>"$sbxc_work/alive" 4<"$sbxc_work/alive"
  (
    trap '' HUP INT QUIT TERM
    exec 3<&- >/dev/null 2>&1
    read -r sbxc_line <&4 && exit
    sbxc_remove_workspace
    # A process that is executing its program shows no arguments for a moment.
    for sbxc_pause in 0 0.1 1; do
      sleep "$sbxc_pause"
      for sbxc_process in /proc/[0-9]*; do
        sbxc_line=
        read -r sbxc_line <"$sbxc_process/cmdline"
        case $sbxc_line in *--unsetenv"$sbxc_mark"*) kill -s KILL "${sbxc_process##*/}" ;; esac
      done
    done
  ) &
  sbxc_guard=$!
  exec 4<&-
}
sbxc_dismiss_guard() {
  [ -z "$sbxc_guard" ] || { echo >&3 && wait "$sbxc_guard"; }
  sbxc_guard=
}

sbxc_no_link() { [ ! -L "$1" ] || sbxc_stale "$1"; }
sbxc_absent() { [ ! -L "$1" ] && [ ! -e "$1" ] || sbxc_stale "$1"; }
sbxc_directory() { [ ! -L "$1" ] && [ -d "$1" ] || sbxc_stale "$1"; }
sbxc_file() { [ ! -L "$1" ] && [ -e "$1" ] && [ ! -d "$1" ] || sbxc_stale "$1"; }
sbxc_link() { [ "$(readlink -n -- "$1" && echo .)" = "$2." ] || sbxc_stale "$1"; }

# `sbxc run` marks its own placeholders with the sticky bit, and removes no others.
sbxc_claim() { [ ! -k "$1" ] || chmod -t -- "$1" || sbxc_refuse "cannot take over $1"; }
sbxc_make_directory() {
  sbxc_no_link "$2"
  [ -d "$2" ] || mkdir -m "$1" -- "$2" || [ -d "$2" ] || sbxc_refuse "cannot create $2"
  sbxc_claim "$2"
}
sbxc_make_file() {
  [ -e "$1" ] || [ -L "$1" ] || (set -C && : >"$1") || [ -e "$1" ] || sbxc_refuse "cannot create $1"
  sbxc_file "$1"
  sbxc_claim "$1"
}

# Git obeys a `commondir` in a main git directory, but never makes one there.
sbxc_set_aside() {
  [ -e "$1" ] || [ -L "$1" ] || return 0
  chmod u+rwx -- "${1%/*}" 2>/dev/null
  mv -T --backup=numbered -- "$1" "$1.sbxc-refused" || sbxc_refuse "cannot move $1 aside; do not run git there"
  sbxc_warn "$1 would redirect git to another configuration, and was renamed to $1.sbxc-refused"
}

# Arguments: the host's file, the name of the copy, the size limit, and `warn` or `refuse`.
sbxc_copy() {
  if sbxc_cause=$(LC_ALL=C dd if="$1" of="$sbxc_work/$2" iflag=nofollow,nonblock,count_bytes \
    count=$(($3 + 1)) bs=65536 status=none 2>&1); then
    if [ ! -f "$1" ]; then
      sbxc_cause='it is not a regular file'
    elif [ "$(wc -c <"$sbxc_work/$2")" -le "$3" ]; then
      return 0
    else
      sbxc_cause="it is larger than $3 bytes"
    fi
  fi
  rm -f -- "$sbxc_work/$2" || sbxc_cannot_write
  case $sbxc_cause in *': No such file or directory') return 0 ;; esac
  "sbxc_$4" "cannot expose $1: ${sbxc_cause:-the copy cannot be written}"
}

sbxc_arg() { printf '%s\0' "$@" || sbxc_cannot_write; }
sbxc_set() {
  [ "$1" != GIT_CONFIG_COUNT ] || sbxc_git_count=$2
  sbxc_arg --setenv "$1" "$2"
}
sbxc_names() { env -0 | cut -z -d= -f1 | LC_ALL=C tr -c 'A-Za-z0-9_\000' . | tr '\000' '\n'; }
sbxc_keep() {
  case $1 in
  '' | [0-9]* | *.* | sbxc_*) ;;
  PATH) sbxc_set PATH "$sbxc_PATH" ;;
  *) eval "[ -z \"\${$1+set}\" ] || sbxc_set $1 \"\$$1\"" ;;
  esac
}
sbxc_git_setting() {
  case $sbxc_git_count in '' | *[!0-9]* | 0?*) sbxc_git_count=0 ;; esac
  sbxc_arg --setenv "GIT_CONFIG_KEY_$sbxc_git_count" "$1" --setenv "GIT_CONFIG_VALUE_$sbxc_git_count" "$2"
  sbxc_set GIT_CONFIG_COUNT $((sbxc_git_count + 1))
}

[ "$#" -gt 0 ] || sbxc_refuse "no command; usage: sh $0 COMMAND [ARGUMENT...]"
sbxc_bwrap=$(command -v bwrap) || sbxc_refuse "bubblewrap is not in $PATH; install it"

# An inherited descriptor is a way out, and so is a directory on a standard one.
for sbxc_fd in 0 1 2; do
  [ ! -d "/proc/$$/fd/$sbxc_fd" ] || sbxc_refuse "descriptor $sbxc_fd is a directory"
done
exec 3<&- 4<&- 5<&- 6<&- 7<&- 8<&- 9<&-
sbxc_open=$(ls -1 --quoting-style=literal /proc/self/fd) || sbxc_refuse 'cannot list the open descriptors'
for sbxc_fd in $sbxc_open; do
  [ "$sbxc_fd" -gt 9 ] || continue
  # Of the usual shells, only bash can close one above 9.
  if [ -z "${BASH_VERSION-}" ] || ! (eval "exec $sbxc_fd<&-") 2>/dev/null; then
    sbxc_bash=$(command -v bash) && [ -z "${BASH_VERSION-}" ] && [ -f "$0" ] ||
      sbxc_refuse "descriptor $sbxc_fd is open, and this shell cannot close it"
    PATH=$sbxc_PATH exec "$sbxc_bash" --posix -p -- "$0" "$@"
  fi
  eval "exec $sbxc_fd<&-"
done
