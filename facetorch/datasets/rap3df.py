"""RAP3DF: Kinect v2 depth and colour, in two parts that are laid out differently."""

import json
from pathlib import Path, PureWindowsPath

from facetorch.datasets.dataset import Dataset
from facetorch.datasets.names import files_under, natural
from facetorch.datasets.record import Record
from facetorch.errors import FacetorchError

_DEPTH = "k1_box_xyz_depth.data"
_POSES = {"front": "frontal", "left": "left", "right": "right", "up": "up", "down": "down", "burned": "free"}


class Rap3df(Dataset):
    """Either part's folder. The clone's own folder means the first part."""

    def scans(self, data: Path) -> list[Record]:
        if (data / "rap3df_data").is_dir():
            data /= "rap3df_data"
        index = data / "database.json"
        records = self._second_part(index) if index.is_file() else self._first_part(data)
        if not records:
            raise FacetorchError(f"{data}: no RAP3DF scans here; give the folder rap3df_data or rap3df_data_02")
        return records

    def _first_part(self, folder: Path) -> list[Record]:
        """Each person's reference, then their tests."""
        records = []
        for path in files_under(folder):
            subject, *below = path.relative_to(folder).parts
            reference = below == [_DEPTH]
            if reference or (below[:-1] == ["tests"] and path.name.endswith(_DEPTH)):
                records.append(Record(str(path), subject, self.reader, "gallery" if reference else "probe"))
        return records

    def _second_part(self, index: Path) -> list[Record]:
        """Each person's first frontal scan is the gallery. The volunteers' personal details are left unread."""
        records = []
        try:
            people = json.loads(index.read_bytes())
            for subject in sorted((name for name in people if not name.startswith("_")), key=natural):
                for label, pose in _POSES.items():
                    for take, files in enumerate(people[subject].get(label) or []):
                        path = index.parent / subject / PureWindowsPath(files["depth_data_with_bg"]).name
                        role = "gallery" if label == "front" and not take else "probe"
                        records.append(Record(str(path), subject, self.reader, role, columns={"pose": pose}))
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise FacetorchError(f"{index}: not RAP3DF's list of scans: {type(error).__name__}: {error}") from error
        return records
