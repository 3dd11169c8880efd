"""Galleries that people keep: enrol scans, search them, verify claims. See docs/reference/galleries.md."""

from facetorch.gallery.gallery import Gallery
from facetorch.gallery.results import Calibration, Candidate, Enrolment, Identification, Person, Verification

__all__ = ["Calibration", "Candidate", "Enrolment", "Gallery", "Identification", "Person", "Verification"]
