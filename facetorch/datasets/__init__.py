"""A manifest, a folder, a published database or the built-in faces, as a list of records."""

from facetorch.datasets.auto import Auto
from facetorch.datasets.databases import Bosphorus, Bu3dfe, Casia, Frgc, Gavab, Texas
from facetorch.datasets.dataset import Dataset
from facetorch.datasets.rap3df import Rap3df
from facetorch.datasets.record import Record

__all__ = ["Auto", "Bosphorus", "Bu3dfe", "Casia", "Dataset", "Frgc", "Gavab", "Rap3df", "Record", "Texas"]
