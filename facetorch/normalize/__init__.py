"""Raw scans to frontal range images: finding the face, cleaning, pose correction and resampling."""

from facetorch.normalize.cloud import Cloud, prepare
from facetorch.normalize.reports import scan_reports
from facetorch.normalize.settings import Normalize
from facetorch.normalize.stages import normalize

__all__ = ["Cloud", "Normalize", "normalize", "prepare", "scan_reports"]
