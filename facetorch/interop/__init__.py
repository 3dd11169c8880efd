"""Faces and embeddings for code outside facetorch: as a PyTorch data set, and as files."""
