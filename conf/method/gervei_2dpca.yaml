# Gervei, Ayatollahi and Gervei: 2DPCA of range images.
_target_: facetorch.methods.gervei.TwoDPCA
