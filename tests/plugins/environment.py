"""A fresh virtual environment that sees this one's packages, and can reach no index."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

_COMMANDS = {
    "pip": "from pip._internal.cli.main import main",
    "pytest": "from pytest import console_main as main",
    "depute": "from depute.cli.main import main",
}


class Environment:
    def __init__(self, root: Path):
        self.bin, self.folder = root / "venv/bin", root / "work"
        self.folder.mkdir()
        venv.create(root / "venv", symlinks=True)
        (self.packages,) = root.glob("venv/lib/python3*/site-packages")
        ours = sysconfig.get_path("purelib")
        (self.packages / "outer.pth").write_text(f"import site; site.addsitedir({ours!r})\n")
        for name, importing in _COMMANDS.items():
            script = self.bin / name
            script.write_text(f"#!{self.bin}/python\n{importing}\nraise SystemExit(main())\n")
            script.chmod(0o755)
        # It finds the plugins of the environment that it lies in.
        shutil.copy(Path(sys.executable).with_name("depute-run"), self.bin)
        (self.packages / "depute").mkdir()
        (self.packages / "depute/lib").symlink_to(Path(ours, "depute/lib"))

    def shell(self, commands, folder=".", status=0):
        settings = {
            "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}",
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this as: isolation is off
            "OMP_NUM_THREADS": "1",
        }
        done = subprocess.run(
            ["bash", "-ec", commands],
            cwd=self.folder / folder,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, f"{commands}\n{done.stdout}\n{done.stderr}"
        return done.stdout
