# Point-to-plane ICP of the nose, eyes and forehead. It needs the open3d extra.
_target_: facetorch.methods.icp.Icp
