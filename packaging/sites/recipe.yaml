# A conda package of the portable build, whose glibc 2.17 is conda-forge's too. `make conda` sets the variables.
package:
  name: udapl
  version: ${{ env.get("UDAPL_VERSION") }}

build:
  script:
    content: '"$RECIPE_DIR/../install-tree" install "$UDAPL_TREE"'
    env:
      UDAPL_TREE: ${{ env.get("UDAPL_TREE") }}
  dynamic_linking:
    # The libraries find each other through $ORIGIN already.
    binary_relocation: false

requirements:
  run:
    - __glibc >=2.17

about:
  summary: The DAT API on InfiniBand, RoCE, iWARP, shared memory and TCP
  license: MIT OR Apache-2.0
