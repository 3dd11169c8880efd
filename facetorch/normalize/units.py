"""Which units a file may be in, going by its size."""

UNITS_MM = {"mm": 1.0, "m": 1000.0, "cm": 10.0}
DEPTH_STEPS_MM = (0.25, 0.2, 0.125, 0.1)  # of 16-bit depth images, so tried in camera axes only
EXTENT_MM = (70, 20_000)  # from part of a face to a hall
MAX_SPACING_MM = 25  # were the points spread evenly over that extent
BACKGROUND_MM, BACKGROUND_SPACING_MM = 60_000, 75  # the same, for what a depth camera may see far behind a face


def plausible_units(longest_side: float, points: int) -> list[float]:
    """The mm in one unit, likeliest first."""
    least, most = EXTENT_MM[0], min(EXTENT_MM[1], MAX_SPACING_MM * points**0.5)
    likely = [unit for unit in (*UNITS_MM.values(), *DEPTH_STEPS_MM) if least <= unit * longest_side <= most]
    widest = min(BACKGROUND_MM, BACKGROUND_SPACING_MM * points**0.5)
    with_background = [unit for unit in (UNITS_MM["mm"], UNITS_MM["m"]) if most < unit * longest_side <= widest]
    return likely + with_background or [1.0]
