"""GPU-batched 3D face recognition. Public names load on first use, so that importing the package is free."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Channel": "facetorch.methods.channel",
    "FaceDataset": "facetorch.interop.dataset",
    "FaceEncoder": "facetorch.interop.encoder",
    "Faces": "facetorch.face",
    "FacetorchError": "facetorch.errors",
    "Features": "facetorch.face",
    "Gallery": "facetorch.gallery",
    "Method": "facetorch.methods.method",
    "Recognizer": "facetorch.methods.recognizer",
    "Scan": "facetorch.scan",
    "compare": "facetorch.comparison",
    "embed": "facetorch.interop.embeddings",
    "evaluate": "facetorch.pipeline",
    "explain": "facetorch.pictures.explanation",
    "explain_errors": "facetorch.pictures.run_errors",
    "export_faces": "facetorch.interop.face_files",
    "inspect": "facetorch.pictures.inspection",
    "match": "facetorch.matching",
    "read_scan": "facetorch.io",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'facetorch' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
