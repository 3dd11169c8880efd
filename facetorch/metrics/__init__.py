"""Statistics of score matrices: rates, curves and intervals. Nothing here reads or writes a file."""
