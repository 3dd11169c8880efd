"""The `facetorch` command. A subcommand's code loads only once its arguments are parsed, so that help is instant."""

import argparse
import atexit
import gc
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from facetorch import __version__
from facetorch.cgroups import allowed_cores
from facetorch.cli.arguments import COMMANDS
from facetorch.errors import FacetorchError

QUICK = ("identify", "verify", "people", "summarize")  # their time is mostly start-up


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    listing = "\n".join(f"  {name:<11}{command.description}" for name, command in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="facetorch",
        description="3D face recognition on PyTorch.",
        epilog=f"commands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"facetorch {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="see facetorch COMMAND --help")
    name = parser.parse_args(words[:1] or ["--help"]).command

    # OpenMP's threads spin by default, which is many times slower on cores that anything else is using.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    logging.basicConfig(format="facetorch: warning: %(message)s")
    usual_thresholds = gc.get_threshold()
    if argv is None:  # the process is the command's own
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        warnings.formatwarning = lambda message, *_: f"facetorch: warning: {message}\n"
        # torch and numba make many lasting objects, which the collector would search again and again.
        atexit.register(gc.freeze)
        gc.set_threshold(200_000)
    try:
        args = COMMANDS[name].parse(words[1:])
        run = getattr(import_module(f"facetorch.cli.{COMMANDS[name].module}"), name)
        if argv is None and name not in QUICK:  # from here on, garbage may hold tensors
            gc.freeze()
            gc.set_threshold(*usual_thresholds)
        torch, cores = sys.modules.get("torch"), allowed_cores()
        if torch and cores and cores < torch.get_num_threads():  # it counts the whole machine's
            torch.set_num_threads(cores)
        return run(args)
    except BrokenPipeError:  # as with `| head`
        return 141
    except (FacetorchError, OSError) as error:
        print(f"facetorch: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
