_target_: facetorch.datasets.Gavab
