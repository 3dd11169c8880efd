"""The stages joined up: records to faces to scores, in bounded memory, cached, resumable and divisible into shards."""

from facetorch.methods.mian import MIAN
from facetorch.pipeline.evaluate import evaluate
from facetorch.pipeline.faces import Loaded, face_batches, load_faces
from facetorch.pipeline.runtime import Execution, Runtime
from facetorch.storage.cache import Cache

__all__ = ["MIAN", "Cache", "Execution", "Loaded", "Runtime", "evaluate", "face_batches", "load_faces"]
