# shellcheck shell=bash
# A new Windows under Wine, on the host `near` of two-hosts.sh, with our zip unpacked in it. Source this first.

if [[ ${1:-} != --inside ]]; then
    win setup && env -u MAKEFLAGS make -s windows || exit
fi
# shellcheck source=tests/support/two-hosts.sh
source tests/support/two-hosts.sh
# shellcheck source=tests/support/output.sh
source tests/support/output.sh
# shellcheck source=tests/support/programs.sh
source tests/support/programs.sh

unset DAT_OVERRIDE
export WINEPREFIX=$TEST_SCRATCH/wine WINEPATH='C:\Program Files\udapl\bin' TMPDIR=$TEST_SCRATCH
c=$WINEPREFIX/drive_c
tree="$c/Program Files/udapl"
mkdir "$WINEPREFIX"
# With a server that stays, no check's output is held open by one that it started.
wineserver -p && win prefix && unzip -q target/windows/udapl-*.zip -d "$tree" && win run cmd /c exit &>/dev/null || exit
trap 'win stop' EXIT

# Each of our programs, as a command here. Its lines lose their carriage returns.
for program in "$tree"/{bin,libexec}/*.exe; do
    printf '#!/bin/bash\nset -o pipefail\nwin run %q "$@" 2>&1 | stdbuf -oL tr -d "\\r"\n' "$program" >"/run/bin/${program##*/}"
    chmod +x "/run/bin/${program##*/}"
done

# entry NAME LIBRARY PARAMETERS: a line of dat.conf.
entry() { printf '%s u2.0 nonthreadsafe default %s dapl.2.0 "%s" ""\r\n' "$@"; }
