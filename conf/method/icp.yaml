# Point-to-plane ICP of the nose, eyes and forehead. It needs the open3d extra.
defaults:
  - override /normalize@_global_.normalize: template

_target_: facetorch.methods.icp.Icp
