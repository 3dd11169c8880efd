_target_: facetorch.datasets.Texas
