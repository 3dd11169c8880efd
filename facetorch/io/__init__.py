"""Reading scans. docs/reference/formats.md describes each format."""

from facetorch.io.reader import SCAN_SUFFIXES, FileReader, is_scan, read_scan

__all__ = ["SCAN_SUFFIXES", "FileReader", "is_scan", "read_scan"]
