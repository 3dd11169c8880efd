# Mian, Bennamoun and Owens: local 3D patches and SIFT.
defaults:
  - override /normalize@_global_.normalize: hotelling

_target_: facetorch.methods.method.Method
shape:
  _target_: facetorch.methods.mian.PatchChannel
  patches: ${patches}
  sift: ${sift}
  best: ${match.best}
  seed: ${seed}
texture:
  _target_: facetorch.methods.mian.SiftChannel
  sift: ${sift}
fusions: [fused, fused_paper]
