"""Time every stage, method and command beside its plain baseline. All inputs are synthetic.

Each part runs in a process of its own. The exit status is 1 if a part failed, and 3 if a target was missed.
"""

import subprocess
import sys
import time
from collections.abc import Sequence

import psutil

from experiments.benchmarks.harness import MISSED, hardware, options

STAGES = "datasets", "reading", "serial", "normalize", "patches", "sift", "matching", "methods", "metrics"
PARTS = *STAGES, "kernels", "commands", "gallery", "sweep", "paper", "scaling"
OUTCOMES = {0: "done", MISSED: "a target was MISSED"}


def main(argv: Sequence[str] | None = None) -> int:
    parser = options(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all of: {', '.join(PARTS)}")
    args = parser.parse_intermixed_args(argv)
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    print(f"{hardware(args.device)}. Inputs are synthetic.")
    if (busy := psutil.cpu_percent(interval=0.5)) > 20 and not args.cpu_time:
        print(f"Other work uses {busy:.0f}% of the cores: do not quote these figures.")
    outcomes = {}
    for part in args.parts or PARTS:
        print(f"\n## {part}\n", flush=True)
        command = [sys.executable, "-m", f"experiments.benchmarks.{part}", "--device", str(args.device)]
        command += [flag for flag, given in (("--quick", args.quick), ("--cpu-time", args.cpu_time)) if given]
        start = time.perf_counter()
        outcomes[part] = subprocess.run(command).returncode, time.perf_counter() - start
    print("\n## Parts\n")
    for part, (status, seconds) in outcomes.items():
        print(f"- {part}: {OUTCOMES.get(status, 'FAILED')}, {seconds:.0f} s")
    statuses = {status for status, _ in outcomes.values()}
    return 1 if statuses - {0, MISSED} else max(statuses)


if __name__ == "__main__":
    sys.exit(main())
