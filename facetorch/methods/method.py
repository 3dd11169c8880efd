"""A method: its channels, and how their distances are fused."""

from collections.abc import Mapping
from typing import Literal

from facetorch.errors import FacetorchError
from facetorch.methods.channel import Channel
from facetorch.normalize.settings import Normalize
from facetorch.settings import Settings


class Method(Settings):
    """`texture` is left out when no scan has any, and the fusions with it."""

    shape: Channel
    texture: Channel | None = None
    fusions: tuple[Literal["fused", "fused_paper"], ...] = ("fused",)

    @classmethod
    def of(cls, method: "Method | Channel") -> "Method":
        """A channel by itself is a method with only `shape`."""
        if not isinstance(method, Method | Channel):
            raise FacetorchError(
                f"method={method!r}: give a Method or a Channel, such as facetorch.methods.lattice.LATTICE"
            )
        return method if isinstance(method, Method) else cls(shape=method)

    @property
    def channels(self) -> Mapping[str, Channel]:
        return {"shape": self.shape} | ({} if self.texture is None else {"texture": self.texture})

    @property
    def default_normalize(self) -> Normalize:
        return Normalize(pose=self.shape.default_pose)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the score matrices that a run on textured scans gives."""
        return (*self.channels, *(self.fusions if self.texture else ()))
