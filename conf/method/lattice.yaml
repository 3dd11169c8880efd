# Local features at fixed places, compared place by place.
defaults:
  - override /normalize@_global_.normalize: template

_target_: facetorch.methods.method.Method
shape:
  _target_: facetorch.methods.lattice.LatticeChannel
texture:
  _target_: facetorch.methods.lattice.LatticeTextureChannel
