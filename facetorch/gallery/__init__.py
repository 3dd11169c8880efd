"""Galleries that people keep: enrol scans, search them, verify claims. See docs/reference/galleries.md."""

from facetorch.gallery.gallery import Gallery
from facetorch.gallery.results import Candidate, Enrolment, Identification, Person, Verification

__all__ = ["Candidate", "Enrolment", "Gallery", "Identification", "Person", "Verification"]
