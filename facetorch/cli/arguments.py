"""Every command's arguments. This imports nothing heavy, so that help is instant."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from facetorch.errors import FacetorchError
from facetorch.storage.files import absolute

RUNS = Path("runs")  # where results go without --out
OVERRIDE = re.compile(r"(\+{1,2}|~)?[A-Za-z_][\w.@]*(/[\w./@]+)?=.*|~[A-Za-z_][\w.]*", re.ASCII | re.DOTALL)
COMMANDS: dict[str, "Command"] = {}


def path(word: str) -> Path:
    """An argparse type. `Path` would take an empty word for the current folder."""
    if not word:
        raise argparse.ArgumentTypeError("it is empty; is a shell variable unset?")
    return absolute(word)


def split_words(words: Sequence[str], most_paths: int = sys.maxsize) -> tuple[list[Path], list[str]]:
    """Absolute paths, and `key=value` overrides. A word that looks like both is a path if that path exists."""
    if "" in words:
        raise FacetorchError("an argument is empty; is a shell variable unset?")
    overrides = [word for word in words if OVERRIDE.fullmatch(word) and not os.path.exists(word)]  # noqa: PTH110
    paths = [absolute(word) for word in words if word not in overrides]
    if len(paths) > most_paths:
        raise FacetorchError(f"{paths[most_paths]}: one path too many; write settings as key=value with no spaces")
    return paths, overrides


class Command(argparse.ArgumentParser):
    """A subcommand's parser. The function `name(args) -> int` of `facetorch.cli.<module>` runs the command."""

    def __init__(self, name: str, module: str, summary: str) -> None:
        super().__init__(f"facetorch {name}", description=summary, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.module = module
        COMMANDS[name] = self

    def add_words(self, name: str, text: str, fewest: int = 0, most: int = sys.maxsize) -> None:
        """Paths, between `fewest` and `most`, mixed with overrides. They become `args.paths` and `args.overrides`."""
        self.add_argument("words", nargs="+" if fewest else "*", metavar=f"{name}|key=value", help=text)
        self.fewest_paths, self.most_paths = fewest, most
        self.add_config_dir()

    def add_config_dir(self) -> None:
        text = "a folder with your own configs, such as method/mine.yaml, and the modules that they name"
        self.add_argument("--config-dir", type=path, metavar="DIR", help=text)

    def add_out(self, text: str) -> None:
        self.add_argument("--out", type=path, metavar="DIR", help=text)

    def add_gallery(self, loads_method: bool = True) -> None:
        self.add_argument("gallery", type=path, metavar="GALLERY", help="the gallery's folder")
        self.add_argument("--json", action="store_true", help="print the results as JSON")
        if loads_method:
            text = "let a gallery that was made with your own method import this module"
            self.add_argument("--allow-import", action="append", default=[], metavar="MODULE", help=text)

    def add_threshold(self, rate: str, text: str) -> None:
        either = self.add_mutually_exclusive_group()
        either.add_argument(rate, type=float, metavar="RATE", help=text)
        either.add_argument("--threshold", type=float, metavar="DISTANCE", help="accept up to this distance instead")

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        args = self.parse_intermixed_args(words)
        if "words" in args:
            args.paths, args.overrides = split_words(args.words, self.most_paths)
            if len(args.paths) < self.fewest_paths:
                raise FacetorchError("these are only settings; give the files as well (see --help)")
        return args


command = Command("evaluate", "evaluate", "from scans to recognition rates; -m sweeps settings")
command.add_words("DATA", "a manifest, a folder or a database (by default, synthetic faces), and settings")
command.add_out("where results go (by default, under ./runs); repeat a command to resume it")
command.add_argument("-m", "--multirun", action="store_true", help="sweep: a job for each DATA and each of a,b,c")
command.add_argument("--no-wait", dest="wait", action="store_false", help="submit the jobs to Slurm, and stop")
command.add_argument("--show", action="store_true", help="print every setting with its value, and stop")
command.epilog = """examples:
  facetorch evaluate                                  the built-in synthetic faces
  facetorch evaluate scans/ --out runs/first          a folder with one subfolder per person
  facetorch evaluate FRGC dataset=frgc protocol=mian method=gervei_2dpca
  facetorch evaluate laser/ kinect/ -m method=mian,lattice degrade.noise_mm=0,1,2,4
  facetorch evaluate manifest.csv -m patches.radius_mm=15,20,30 seed=0,1,2 hydra/launcher=slurm"""

command = Command("inspect", "pictures", "contact sheets of the normalised faces, worst fits first")
command.add_words("DATA", "a manifest, a folder, a database or a scan (by default, synthetic), and settings", most=1)
command.add_out("where the pictures go (by default, under ./runs); those of an earlier inspection there are replaced")
text = "also show the N worst scans as their files hold them (by default, the failed and doubtful ones)"
command.add_argument("--raw", type=int, metavar="N", help=text)
command.add_argument("--only", action="append", metavar="TEXT", help="only scans whose paths hold this; repeatable")
command.epilog = """examples:
  facetorch inspect scans/ --out check                open check/index.html
  facetorch inspect face.ply normalize=template       one scan
  facetorch inspect FRGC dataset=frgc --only 04201d   the scans whose paths hold this text"""

command = Command("normalize", "interop", "cleaned, aligned faces as PLY meshes and PNG images")
command.add_words("DATA", "a manifest, a folder, a database or a scan (by default, synthetic), and settings", most=1)
command.add_out("where the faces go (by default, under ./runs); those of an earlier export there are replaced")
command.add_argument("--format", choices=("ply", "png"), help="by default, both")
command.epilog = """examples:
  facetorch normalize scans/ --out aligned            aligned/manifest.csv says which file is whose
  facetorch normalize scans/ normalize.mirror=false   do not fill a turned head's far side from its near side"""

command = Command("embed", "interop", "one vector for each scan, to compare by cosine")
command.add_words("DATA", "a manifest, a folder, a database or a scan (by default, synthetic), and settings", most=1)
command.add_argument("--out", type=path, metavar="FILE.npz", help="where they go (by default, under ./runs)")
command.epilog = """The file holds paths, subjects, shape [N, D] and perhaps texture. A failed scan's row is NaN.

examples:
  facetorch embed scans/ --out scans.npz
  facetorch embed scans/ --out tuned.npz method.{shape,texture}.weights=tuned/weights.safetensors"""

command = Command("summarize", "summarize", "one table and one picture of a sweep")
command.add_argument("folder", type=path, metavar="SWEEP_DIR", help="the --out of a sweep, finished or not")
text = "rates such as rank1 (the default) or eer, seconds, or columns of summary.csv; a panel for each"
command.add_argument("--metric", dest="metrics", nargs="+", metavar="NAME", help=text)
command.add_argument("--channels", nargs="+", metavar="NAME", help="by default all, or each method's main one")
command.add_argument("--group", help="all (the default), neutral or non-neutral")
command.add_argument("--x", metavar="KEY", help="the swept key along the x axis (by default, that with most numbers)")
command.add_argument("--heat-map", action="store_true", help="heat maps instead of curves")
command.add_argument("--width", type=float, metavar="INCHES", help="of the figure (by default, a column's 3.4)")
command.add_argument("--out", type=path, metavar="FILE", help="write only the figure, to this .pdf, .png or .svg")
command.epilog = """examples:
  facetorch summarize runs/size --channels shape --out paper/size.pdf
  facetorch summarize runs/size --metric eer seconds --x patches.samples"""

command = Command("compare", "results", "one table and one set of curves for several runs, with paired tests")
command.add_argument("runs", nargs="+", type=path, metavar="RUN", help="the folders of runs or of sweeps")
command.add_out("where table.tex, report.html and figures/ go; without it, the tables are only printed")
command.add_argument("--labels", nargs="+", metavar="NAME", help="one for each run (by default, what sets it apart)")
command.add_argument(
    "--channels", nargs="+", metavar="NAME", help="by default all, with curves for each run's main one"
)
text = "the table's rates (by default rank1, eer and vr_at_far_0.001); --by draws the first"
command.add_argument("--metric", dest="metrics", nargs="+", metavar="NAME", help=text)
text = "of probes: all (the default), neutral or non-neutral"
command.add_argument("--group", dest="groups", nargs="+", default=["all"], metavar="NAME", help=text)
command.add_argument("--baseline", metavar="NAME", help="the run that the others are tested against (the first)")
command.add_argument("--all-pairs", action="store_true", help="test every row against every other")
text = "break the rates down by yaw, pitch, roll or a manifest's column"
command.add_argument("--by", nargs="+", default=[], metavar="COLUMN", help=text)
command.add_argument("--bins", nargs="+", type=float, metavar="X", help="the width of its bins, or their edges")
command.add_argument("--format", choices=("text", "markdown", "latex"), default="text", help="of the printed tables")
command.add_argument("--json", action="store_true", help="print every rate and test as JSON instead")
command.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
command.epilog = """examples:
  facetorch compare runs/methods --baseline mian --out paper    a sweep over methods
  facetorch compare runs/a runs/b --labels Ours Theirs --out paper
  facetorch compare runs/methods --by yaw --bins 10 --out paper rank-1 against the estimated yaw
  facetorch compare runs/a --channels shape fused               two channels of one run"""

command = Command("explain", "pictures", "pictures of why two scans match or do not")
command.add_words("SCAN|RUN", "two scans, or a run's folder and perhaps a probe and a gallery scan", fewest=1, most=3)
command.add_out("where the pictures go (by default, RUN/explain or runs/explain); earlier ones there are replaced")
command.add_argument("--count", type=int, metavar="N", help="how many of a run's errors (5)")
command.add_argument("--channel", help="whose errors (fused, if the run has it)")
command.add_argument("--format", choices=("png", "pdf"), default="png", help="pdf saves each picture as that too")
command.epilog = """examples:
  facetorch explain a.ply b.ply patches.radius_mm=20   two scans
  facetorch explain runs/first --count 10              a run's worst errors, with its own settings
  facetorch explain runs/first ann/2.ply bob/1.ply     one probe and one gallery scan of a run"""

command = Command("export", "results", "a run's scores in other tools' formats")
command.add_argument("run", type=path, metavar="RUN", help="the folder of a run")
command.add_argument("--format", choices=("bob", "bee", "pyeer"), default="bob", help="by default, bob's CSV")
command.add_out("by default RUN/export/FORMAT")
command.add_argument("--channel", help="by default, all of them")
command.add_argument("--strangers", action="store_true", help="keep the probes of people who are not in the gallery")

command = Command("score", "results", "evaluate a score matrix made by another tool")
command.add_words("SCORES|DATA", "a score file, the DATA that labels a bare matrix, and settings", fewest=1, most=2)
polarity = command.add_mutually_exclusive_group()
polarity.add_argument("--distance", action="store_true", default=None, help="lower scores are more alike")
polarity.add_argument("--similarity", dest="distance", action="store_false", help="higher scores are more alike")
command.add_argument("--mask", type=path, metavar="FILE", help="a BEE mask, or a matrix with 0 for pairs to ignore")
command.add_out("where results go (by default, under ./runs)")
command.epilog = """examples:
  facetorch score all_pairs.npy manifest.csv --similarity protocol=mian
  facetorch score similarity.mtx FRGC dataset=frgc protocol=frgc_roc3
  facetorch score scores-dev.csv                      bob's CSV, which has its own labels
  facetorch score runs/first 'reporting.by=[age]'     a finished run, reported afresh"""

command = Command("enroll", "galleries", "add scans to a gallery, making it if need be")
command.add_gallery()
command.add_words("DATA", "scans, a manifest, a folder or a database, and settings")
command.add_argument("--subject", metavar="NAME", help="whose scans these are (by default, a lone file's name)")
command.add_argument(
    "--accept",
    action="append",
    default=[],
    choices=("doubtful", "covered", "size", "several"),
    help="enrol faces that would be refused for this, such as size for children; it can be repeated",
)
command.add_argument("--refit", action="store_true", help="first make the templates, and any fit, again")
command.epilog = """examples:
  facetorch enroll staff scans/                       a folder with one subfolder per person
  facetorch enroll staff new.ply --subject "Ada"      one more scan
  facetorch enroll frgc FRGC dataset=frgc method=mian the first enrolment fixes the method
  facetorch enroll staff --refit                      after an upgrade"""

command = Command("identify", "galleries", "who is in these scans, or unknown")
command.add_gallery()
command.add_words("SCAN", "scan files, and how to read them", fewest=1)
command.add_threshold("--fpir", "the share of searches by strangers that may name someone (by default, 0.01)")
command.add_argument("--top", type=int, metavar="K", help="how many candidates to list (by default, 5)")
command.add_argument("--together", action="store_true", help="the scans are frames of one person: give one answer")
command.epilog = "The exit status is 1 if a scan failed. A stranger is not a failure."

command = Command("verify", "galleries", "accept or reject the claim that a scan shows a person")
command.add_gallery()
command.add_argument("subject", metavar="SUBJECT", help="who the scan is claimed to show")
command.add_words("SCAN", "a scan file or several frames, and how to read them", fewest=1)
command.add_threshold("--far", "the share of impostors' claims that may be accepted (by default, 0.001)")
command.epilog = "The exit status is 0 if the claim is accepted, 3 if it is rejected, and 1 if the scan failed."

command = Command("calibrate", "galleries", "set a gallery's thresholds by labelled scans of your own")
command.add_gallery()
command.add_words("DATA", "a manifest, a folder or a database of ten people or more, and how to read them")
command.add_argument("--reset", action="store_true", help="go back to the shipped thresholds")
command.epilog = "The people need not be enrolled. The gallery keeps four numbers, and none of their faces."

command = Command("people", "galleries", "list a gallery's people")
command.add_gallery(loads_method=False)
command.add_argument("--check", action="store_true", help="also read every file, and fail if one is damaged")

command = Command("remove", "galleries", "delete people from a gallery, with all their data")
command.add_gallery()
command.add_argument("subjects", nargs="+", metavar="SUBJECT", help="whose data to delete")
command.add_argument("--device", default="auto", help="where to fit again, if that is needed")
command.add_config_dir()

command = Command("train", "train", "fine-tune the learned method on your own people, or train a network anew")
command.add_words("DATA", "scans to fine-tune on, and settings", most=1)
command.add_out("where weights.safetensors and the checkpoint go; repeat a command to resume it")
command.add_argument("--show", action="store_true", help="print every setting with its value, and stop")
command.epilog = """examples:
  facetorch train scans/ --out mine          fine-tune, and compare before and after on people that it holds out
  facetorch train --out anew train.heads=ICT-FaceKit                  the learned method, from simulated heads
  facetorch train --out finder train=finder train.heads=ICT-FaceKit   the face finder, from simulated scenes
  torchrun --nproc-per-node 4 -m facetorch train --out finder train=finder train.workers=4   on four GPUs"""

command = Command("cache", "evaluate", "show or clear the stage cache")
command.add_argument("action", nargs="*", metavar="ACTION", help="show (the default) or clear, and cache.dir=DIR")
