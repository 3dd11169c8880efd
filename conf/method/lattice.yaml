# Local features at fixed places, compared place by place.
_target_: facetorch.methods.lattice.LATTICE
