"""RAP3DF's single-capture subset, from the database's own list of scans."""

import json

import pytest

from facetorch import FacetorchError
from facetorch.cli.config import load_config


def split_of(folder, captures):
    """The names of the gallery's scans and of the probes, for people with these numbers of scans in each pose."""
    index = {}
    for person, poses in captures.items():
        index[person] = {
            pose: [{"depth_data_with_bg": f"{person}_{pose}{take}"} for take in range(count)]
            for pose, count in poses.items()
        }
    (folder / "database.json").write_text(json.dumps(index))
    config = load_config(["dataset=rap3df", "protocol=single_capture"])
    records = config.dataset.records(folder)
    split = config.protocol.split(records)
    return [[records[at].path.rpartition("/")[2] for at in side] for side in (split.gallery, split.probes)]


def test_only_a_second_frontal_capture_leaves_a_person_out(tmp_path):
    captures = {"a": {"front": 1, "left": 2}, "b": {"front": 2, "left": 1}, "c": {"front": 1, "burned": 1}}
    assert split_of(tmp_path, captures) == [["a_front0", "c_front0"], ["a_left0", "a_left1", "c_burned0"]]


def test_data_without_single_captures_is_refused(tmp_path):
    with pytest.raises(FacetorchError, match="rap3df_data_02"):
        split_of(tmp_path, {"a": {"front": 2}, "b": {"left": 2}})
