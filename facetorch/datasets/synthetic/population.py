"""Who is scanned, how often, and with which expressions."""

from pydantic import Field, field_validator

from facetorch.datasets.record import Record
from facetorch.datasets.synthetic.scanner import Scanner, Sitting
from facetorch.errors import FacetorchError
from facetorch.simulation.builtin.expressions import EXPRESSIONS
from facetorch.simulation.ict import load_ict

MAX_SCANS = 1_000_000
_TRUTH = ("nose_true_x", "nose_true_y", "nose_true_z", "yaw", "pitch", "roll")


class Population(Scanner):
    """Each person sits twice with a neutral face, then once with each expression, and so on round again.

    More people, or more scans of each, leave the earlier scans as they were.
    """

    people: int = Field(default=40, ge=1)
    scans_per_person: int = Field(default=3, ge=1)
    total_scans: int | None = Field(default=None, ge=1)  # instead of `scans_per_person`, shared out evenly
    train_people: int = Field(default=0, ge=0)  # other people, with the role `train`
    expressions: tuple[str, ...] = tuple(name for name in EXPRESSIONS if name != "neutral")

    @field_validator("expressions")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in names if name not in EXPRESSIONS]:
            raise ValueError(f"there is no expression {unknown[0]!r}; choose from {', '.join(EXPRESSIONS)}")
        return names

    def synthetic_records(self) -> list[Record]:
        """Each person's first scan is the gallery. The columns hold the true nose tip and pose."""
        each, extra = divmod(self.total_scans or self.people * self.scans_per_person, self.people)
        if not each:
            raise FacetorchError(f"dataset.total_scans={self.total_scans} is too few for {self.people} people")
        if (self.people + self.train_people) * each > MAX_SCANS:
            raise FacetorchError(f"at most {MAX_SCANS:,} synthetic scans can be made; lower dataset.people")
        if self.heads is not None:
            load_ict(self.heads)  # a wrong folder is refused once, and not by every scan
        scanner = Scanner(**{name: getattr(self, name) for name in Scanner.model_fields})
        records = []
        for train, count in (False, self.people), (True, self.train_people):
            for person in range(count):
                for take in range(each + (person < extra)):
                    subject = f"s{self.seed}{'t' if train else 'p'}{person:04}"  # another seed makes other people
                    sitting = Sitting(subject, take, self._expression(person, take))
                    nose, angles = scanner.placement(sitting)
                    truth = {name: f"{value:.2f}" for name, value in zip(_TRUTH, (*nose, *angles), strict=True)}
                    role = "train" if train else "probe" if take else "gallery"
                    records.append(Record(sitting.name, subject, scanner, role, sitting.expression, columns=truth))
        return records

    def _expression(self, person: int, take: int) -> str:
        step = take % (len(self.expressions) + 2) - 2
        return "neutral" if step < 0 else self.expressions[(person + step) % len(self.expressions)]
