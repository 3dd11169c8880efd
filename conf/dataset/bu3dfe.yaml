_target_: facetorch.datasets.Bu3dfe
