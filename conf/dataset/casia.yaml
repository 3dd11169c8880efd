_target_: facetorch.datasets.Casia
