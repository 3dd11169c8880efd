_target_: facetorch.datasets.Frgc
