_target_: facetorch.evaluation.protocols.AllAgainstAll
