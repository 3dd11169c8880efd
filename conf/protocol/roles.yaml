_target_: facetorch.evaluation.protocols.Roles
