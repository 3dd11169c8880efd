"""Depth frames as arrays: cameras, and turning depth and colour into points. Files are the job of facetorch.io."""
