_target_: facetorch.evaluation.protocols.FirstAgainstRest
