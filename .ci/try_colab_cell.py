"""Run a notebook's install cell as Colab would, and see that it replaces none of its packages."""

import json
import os
import shutil
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path
from types import SimpleNamespace

wheel = Path(sys.argv[1]).resolve()
checkout = Path(__file__).resolve().parent.parent
notebook = json.loads(min(checkout.glob("notebooks/*.ipynb")).read_bytes())
cell = next("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code")


def installed() -> set[tuple[str, str]]:
    return {(package.name, package.version) for package in distributions()}


# Once the course is published the cell installs from GitHub. This checkout stands in for that.
cell = cell.replace('"git+https://github.com/', f'{str(wheel)!r}  # "')
colab = SimpleNamespace(files=SimpleNamespace(upload=lambda: shutil.copy(wheel, ".")))
sys.modules["google.colab"] = colab
before = installed()
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    exec(cell, {})
    import labutils

assert Path(labutils.__file__).is_relative_to(sys.prefix), labutils.__file__
assert before <= installed(), f"the cell replaced {before - installed()}"
print("The install cell replaced nothing, and added", sorted(installed() - before))
