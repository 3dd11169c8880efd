# Embeddings of shape and of texture, from networks that were trained on simulated heads.
_target_: facetorch.methods.learned.LEARNED
