_target_: facetorch.evaluation.protocols.Gervei
