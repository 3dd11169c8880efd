_target_: facetorch.evaluation.protocols.SingleCapture
