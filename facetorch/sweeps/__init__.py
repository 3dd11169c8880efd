"""The summary of a sweep, made from its jobs' folders."""
