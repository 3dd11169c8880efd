_target_: facetorch.datasets.Auto
