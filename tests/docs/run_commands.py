"""Runs the commands in the `sh` blocks of the README and docs/, so that none goes stale.

    run_commands.py BUILD [--all]

By default it runs those that start with one of the project's programs. With --all it also runs the
ones that build, install, download or benchmark. Each page gets a folder that looks like the
checkout, where modules of the project stand in for `model.hlo` and the like.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STAND_INS = {
    "model.hlo": "examples/mlp.hlo",
    "model.mlir": "tests/frontend/modules/forms.mlir",
    "step.hlo": "examples/train_step.hlo",
}
OWN_PROGRAM = re.compile(
    r"(\w+=\S+ +)*(build/bin/with-emulator (--\S+ )*)?(meshloom |build/bin/(meshloom|embed) )"
)
SAYS_IT_FAILS = re.compile(r"#.*\bexits (\d)")


def commands_in(page: Path) -> list[str]:
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def can_run_here(command: str, build: Path) -> bool:
    if "with-emulator" in command:
        return (build / "bin/with-emulator").exists()
    if "--emit=ptx" in command:
        return (build / "bin/emulator_test").exists()
    return "--backend=cuda" not in command


def run_page(page: Path, build: Path, everything: bool) -> tuple[int, int]:
    """Returns how many commands ran, and how many of those failed."""
    ran = failed = 0
    environment = os.environ | {"PATH": f"{build / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for entry in ROOT.iterdir():
            if not entry.name.startswith("build") and entry.is_dir():
                (folder / entry.name).symlink_to(entry)
        (folder / "build").symlink_to(build)
        for stand_in, example in STAND_INS.items():
            shutil.copy(ROOT / example, folder / stand_in)
        for command in commands_in(page):
            own = OWN_PROGRAM.match(command)
            if not (own or everything) or not can_run_here(command, build):
                continue
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-c", command],
                cwd=folder if own else ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
            promised = SAYS_IT_FAILS.search(command)
            ran += 1
            if done.returncode != (int(promised[1]) if promised else 0):
                failed += 1
                print(f"{page.relative_to(ROOT)}: exit {done.returncode}: {command}\n{done.stderr}")
    return ran, failed


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    outcomes = [run_page(page, build, "--all" in sys.argv) for page in pages]
    ran, failed = (sum(column) for column in zip(*outcomes, strict=True))
    print(f"{ran} commands ran, {failed} failed")
    return 1 if failed or not ran else 0


if __name__ == "__main__":
    sys.exit(main())
