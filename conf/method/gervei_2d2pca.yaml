# Gervei, Ayatollahi and Gervei: (2D)^2 PCA of range images.
_target_: facetorch.methods.gervei.TwoDPCA
bidirectional: true
