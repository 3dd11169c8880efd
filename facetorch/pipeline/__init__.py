"""The stages joined up: records to faces to scores, in bounded memory, cached, resumable and divisible into shards."""

from facetorch.pipeline.api import MIAN, evaluate
from facetorch.pipeline.faces import Loaded, face_batches, load_faces
from facetorch.pipeline.work import Execution, Work
from facetorch.storage.cache import Cache

__all__ = ["MIAN", "Cache", "Execution", "Loaded", "Work", "evaluate", "face_batches", "load_faces"]
