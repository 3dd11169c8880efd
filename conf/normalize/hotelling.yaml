_target_: facetorch.normalize.Normalize
pose: hotelling
