# Functions for the scripts in deploy/, which set $project to the directory of compose.yaml.

exit_with_error() {
  echo "Error: $*" >&2
  exit 1
}

# Compose is installed either as a Docker plugin or as a standalone executable.
run_compose() (
  cd "$project"
  if docker compose version >/dev/null 2>&1; then exec docker compose "$@"; fi
  exec docker-compose "$@"
)

# Add $1 to COMPOSE_FILE in .env, so that every later `docker compose` command reads it.
add_compose_file() (
  cd "$project"
  umask 077
  touch .env
  files=$(sed -n 's/^COMPOSE_FILE=//p' .env)
  if [ -z "$files" ]; then
    # Once COMPOSE_FILE is set, Compose no longer loads compose.override.yaml automatically.
    [ -e compose.override.yaml ] || echo "# Your own changes to compose.yaml.
services: {}" >compose.override.yaml
    files=compose.yaml:compose.override.yaml
  fi
  case ":$files:" in
    *":$1:"*) return ;;
    *:compose.override.yaml:) files=${files%:*}:$1:compose.override.yaml ;;
    *) files=$files:$1 ;;
  esac
  { sed '/^COMPOSE_FILE=/d' .env && printf '\nCOMPOSE_FILE=%s\n' "$files"; } | cat -s >.env.new
  mv .env.new .env
)

# Fail if $1, a file that will contain keys, is under a host directory that a cage mounts.
reject_cage_path() {
  real_path=$(readlink -f "$1") || exit_with_error "There is no directory $(dirname "$1")."
  config=$(run_compose config </dev/null)
  mounts=$(printf '%s\n' "$config" |
    sed -n "/^  [^ ]/h; /^ *source: /{G; s/^ *source: [\"']\{0,1\}\(\/.*[^\"']\)[\"']\{0,1\}\n  cage-.*/\1/p;}")
  while IFS= read -r mount; do
    [ "$mount" ] || continue
    case $real_path in "$(readlink -f "$mount")"/*)
      exit_with_error "$real_path is in $mount, which a cage can read, and it would hold keys." \
        "Nothing was written. Name a file outside the cages' directories." ;;
    esac
  done <<END
$mounts
END
}

# The container's standard output is a pipe, so a redirected file must be protected on the host.
protect_stdout() {
  [ -f /dev/stdout ] || return 0
  if [ -e "/proc/$$/fd/1" ]; then reject_cage_path "/proc/$$/fd/1"; fi
  chmod 600 /dev/stdout
}
