_target_: facetorch.datasets.Rap3df
