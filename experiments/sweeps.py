"""Ready sweeps. Each prints the `facetorch evaluate -m` command that it is, and runs it.

radius, resolution, matches, patches  Mian's l, samples a side, m, and patches a face; on DATA or synthetic faces
added_noise, spacing, occlusion       degraded probes, for Mian's method and the lattice; likewise
noise, holes, pose                    the scanner's faults, for Mian's method and the lattice; on synthetic faces
"""

import shlex
import sys
from collections.abc import Sequence

from experiments.study import Study, command
from facetorch.cli.main import main as facetorch
from facetorch.errors import FacetorchError

SETTINGS = {
    "radius": ["patches.radius_mm=10,15,20,25,30,40,50"],
    "resolution": ["patches.samples=5,10,15,20,30,40"],
    "matches": ["match.best=5,10,25,50,100,200,300"],
    "patches": ["patches.count=25,50,100,200,300,600", "match.best=25"],  # one m for all, so that one thing changes
}
DEGRADATIONS = {
    "added_noise": ["degrade.noise_mm=0,1,2,4,8"],
    "spacing": ["degrade.spacing_mm=0,2,4,6,8"],
    "occlusion": ["degrade.occlude=none,sunglasses,mask,hand,half"],
}
FAULTS = {
    "noise": ["dataset.noise_mm=0,0.5,1,2,4,8"],
    "holes": ["dataset.holes=0,0.1,0.2,0.4,0.6"],
    "pose": ["dataset.turn_deg=0,15,30,45,60,75"],
}


def sweep(study: Study) -> int:
    if study.name in SETTINGS:
        own = [*SETTINGS[study.name], "seed=0,1,2"]
    elif study.name in DEGRADATIONS:
        own = [*DEGRADATIONS[study.name], "method=mian,lattice"]
    elif study.data is None:
        own = [*FAULTS[study.name], "method=mian,lattice", "dataset.seed=0,1,2"]
    else:
        raise FacetorchError(f"{study.name} changes how synthetic faces are scanned, so it takes no DATA")
    data, people = ([str(study.data)], []) if study.data else ([], ["dataset.people=100"])
    words = ["evaluate", *data, "--out", str(study.out / study.name), "-m", *study.overrides(*own, *people)]
    print(shlex.join(["facetorch", *words]), flush=True)
    return facetorch(words)


def main(argv: Sequence[str] | None = None) -> int:
    return command("sweeps", __doc__, dict.fromkeys([*SETTINGS, *DEGRADATIONS, *FAULTS], sweep), argv)


if __name__ == "__main__":
    sys.exit(main())
