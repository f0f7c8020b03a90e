# shellcheck shell=bash
# For a guest's script: its devices are Soft-iWARP from here to its end.

trap 'siw down' EXIT
siw up || exit
