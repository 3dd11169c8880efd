# Mian, Bennamoun and Owens: local 3D patches and SIFT. The paper's parameters are top-level keys.
_target_: facetorch.methods.mian.MIAN
shape:
  patches: ${patches}
  sift: ${sift}
  best: ${match.best}
  seed: ${seed}
texture:
  sift: ${sift}
