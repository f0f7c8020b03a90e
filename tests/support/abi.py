"""A program that prints the layout of DAT's headers."""

from commands import CACHE, run

OFED_INCLUDE = CACHE / "ofed/usr/include"


def probe_source(folder):
    """It names all that OFED's headers have."""
    headers = "printf '#include <dat2/%s.h>\\n' udat dat_ib_extensions dat_registry"
    run(f"{headers} | cc -E -P -dD -I{OFED_INCLUDE} - | tests/registry/abi-probe >{folder}/probe.cc")
    return folder / "probe.cc"
