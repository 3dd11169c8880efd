"""What the methods describe a face by: local 3D patches, SIFT and 2DPCA."""
