# Gervei, Ayatollahi and Gervei: 2DPCA of range images.
defaults:
  - override /normalize@_global_.normalize: otsu

_target_: facetorch.methods.gervei.TwoDPCA
