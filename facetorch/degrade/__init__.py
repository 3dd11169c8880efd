"""Making scans worse on purpose, to measure how much a method minds: noise, a lower resolution, and occlusion."""

from facetorch.degrade.records import degraded_record
from facetorch.degrade.scans import degrade
from facetorch.degrade.settings import Degrade

__all__ = ["Degrade", "degrade", "degraded_record"]
