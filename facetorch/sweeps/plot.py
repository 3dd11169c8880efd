"""What a sweep's figure and closing table show."""

from pydantic import Field

from facetorch.settings import Settings


class Plot(Settings):
    """Whatever is left out is chosen to suit the sweep."""

    metrics: tuple[str, ...] = Field(default=("rank1",), min_length=1)  # also `seconds`, or CHANNEL.GROUP.RATE
    channels: tuple[str, ...] = ()
    group: str = "all"
    x: str | None = None  # the swept key along the x axis
    heat_map: bool = False  # even for two keys
    width: float | None = Field(default=None, ge=2.5, le=20)  # in inches; by default a column's, or a page's
