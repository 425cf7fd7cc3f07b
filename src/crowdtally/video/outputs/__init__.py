"""Everything that `crowdtally monitor` writes or sends."""
