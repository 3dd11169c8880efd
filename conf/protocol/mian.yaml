_target_: facetorch.evaluation.protocols.Mian
