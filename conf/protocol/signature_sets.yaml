_target_: facetorch.evaluation.signatures.SignatureSets
