_target_: facetorch.evaluation.protocols.OpenSet
