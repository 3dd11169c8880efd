"""`python -m tests.golden` records the outputs of every stage whose `stage_version` has risen."""

import json
import sys

from tests.golden.stages import STAGES


def record(stage):
    """Returns why it was refused, or None."""
    version, outputs = stage.owner.stage_version, stage.outputs()
    if version > stage.stored()["version"]:
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(values)}" for name, values in outputs.items())
        stage.file.write_text(f'{{"version": {version}, "outputs": {{\n{lines}\n}}}}\n')
        print(f"{stage.name}: recorded version {version}")
    elif changed := stage.changed(outputs):
        return f"{stage.name}: {', '.join(changed)} changed; raise {stage.name}.stage_version first"
    return None


if __name__ == "__main__":
    sys.exit("\n".join(filter(None, map(record, STAGES))) or None)
