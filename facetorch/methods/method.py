"""A method: its named channels, and how their distances are fused."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

import torch
from pydantic import ConfigDict, Field, NonNegativeFloat

from facetorch.checks import check
from facetorch.errors import FacetorchError, SettingError
from facetorch.methods.channel import Channel
from facetorch.metrics.scores import RESERVED
from facetorch.normalize.settings import Normalize
from facetorch.settings import Settings

Fusion = Literal["fused", "fused_paper"]


class Method(Settings):
    """Any number of channels, each given by name: `Method(shape=..., texture=..., weights={"texture": 0.5})`.

    A channel that is None is left out. The primary channel is `shape`, or else the first: it chooses the normalisation,
    and a pair that it cannot compare has no fused score.
    """

    model_config = ConfigDict(extra="allow")  # the channels

    weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)  # of each channel in `fused`; 1 unless given
    fusions: tuple[Fusion, ...] = ("fused",)
    t_norm: bool = False  # in `fused`, allow for how near each probe is to the gallery's people in general

    stage_version: ClassVar[int] = 1  # covers the choice of scans to fit on, and the fusions

    def __init__(self, /, **values: Any) -> None:
        super().__init__(**values)
        given = self.model_extra or {}
        for name, channel in given.items():
            if name in RESERVED + get_args(Fusion) or hasattr(Method, name) or not re.fullmatch(r"[A-Za-z]\w*", name):
                raise SettingError(f"{name}: a channel cannot have this name; choose another word")
            if not isinstance(channel, Channel | None):
                raise SettingError(f"{name}={channel!r}: should be a Channel, such as LatticeChannel(), or None")
        if not self.channels:
            raise FacetorchError("a method needs a channel, as in Method(shape=LatticeChannel())")
        for name in self.weights:
            if name not in given:
                raise SettingError(f"weights.{name}: no such channel; this method has {', '.join(self.channels)}")
        weights = {name: self.weights.get(name, 1.0) for name in self.channels}
        if weights[self.primary] == 0:
            raise SettingError(f"weights.{self.primary}=0: the primary channel needs a weight above 0")
        self.weights.clear()
        self.weights.update(weights)

    def __hash__(self) -> int:
        return hash(tuple(self.channels.items()))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def of(cls, method: "Method | Channel") -> "Method":
        """A channel by itself is a method with only `shape`."""
        check("method", method, Method | Channel)
        return method if isinstance(method, Method) else cls(shape=method)

    def load_networks(self, device: torch.device) -> None:
        """Call it before reading scans, so that bad weights are refused at once."""
        for channel in self.channels.values():
            if channel.has_network:
                channel.network(device)

    @property
    def channels(self) -> Mapping[str, Channel]:
        """By name, the primary one first."""
        given = {"shape": None} | (self.model_extra or {})
        return {name: channel for name, channel in given.items() if channel is not None}

    @property
    def primary(self) -> str:
        return next(iter(self.channels))

    @property
    def learns(self) -> bool:
        return any(channel.learns for channel in self.channels.values())

    @property
    def default_normalize(self) -> Normalize:
        return Normalize(pose=self.channels[self.primary].default_pose)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the score matrices that a run on textured scans gives."""
        if len(self.channels) == 1:
            return (self.primary,)
        return (*self.channels, *self.fusions)
