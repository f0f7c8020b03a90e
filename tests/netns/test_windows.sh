#!/bin/bash
# Runs a command on the host `near` of two-hosts, with a new Windows under Wine that has our zip unpacked in it.
set -euo pipefail
[[ ${TEST_ALL:-} ]] || exec "$@"

if [[ $1 != --inside ]]; then
    win setup
    make -s windows
    exec two-hosts "$0" --inside "$@"
fi
shift

unset DAT_OVERRIDE
export WINEPREFIX=$TEST_SCRATCH/wine WINEPATH='C:\Program Files\udapl\bin' TMPDIR=$TEST_SCRATCH
tree="$WINEPREFIX/drive_c/Program Files/udapl"
mkdir "$WINEPREFIX"
wineserver -p
trap 'win stop' EXIT
win prefix
unzip -q target/windows/udapl-*.zip -d "$tree"
win run cmd /c exit &>/dev/null

# Each of our programs becomes a command here.
for program in "$tree"/{bin,libexec}/*.exe; do
    printf '#!/bin/bash\nset -o pipefail\nwin run %q "$@" 2>&1 | cat\n' "$program" >"/run/bin/${program##*/}"
    chmod +x "/run/bin/${program##*/}"
done
"$@"
