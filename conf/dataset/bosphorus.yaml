_target_: facetorch.datasets.Bosphorus
