"""Procedural faces: any number of people from a seed."""

from facetorch.datasets.synthetic.anatomy import mean_face

__all__ = ["mean_face"]
