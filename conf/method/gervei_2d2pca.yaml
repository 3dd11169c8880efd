# Gervei, Ayatollahi and Gervei: (2D)^2 PCA of range images.
defaults:
  - override /normalize@_global_.normalize: otsu

_target_: facetorch.methods.gervei.TwoDPCA
bidirectional: true
