"""Builds the wheel with Bazel. It is pip's backend, and `./dev package` runs it as `wheel_backend.py FOLDER`.

It needs no other Python package, so pip has nothing to download.
"""

import base64
import hashlib
import os
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).absolute().parent.parent
METADATA = """\
Metadata-Version: 2.1
Name: loopgrad
Version: {version}
Summary: Gradients through loops whose length depends on the data, as native code
License: Apache-2.0
Requires-Python: >=3.10
"""
WHEEL = "Wheel-Version: 1.0\nGenerator: loopgrad\nRoot-Is-Purelib: false\nTag: {tag}\n"


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def write_wheel(package: Path, folder: Path) -> str:
    """Packs the built `package` for this Python, and returns the wheel's name."""
    version = subprocess.check_output([sys.executable, "-B", "-c", "import loopgrad; print(loopgrad.__version__)"],
                                      env={**os.environ, "PYTHONPATH": str(package.parent)}, cwd="/", text=True).strip()
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    tag = f"{python}-{python}{sys.abiflags}-{sysconfig.get_platform().replace('-', '_')}"
    info, name = f"loopgrad-{version}.dist-info", f"loopgrad-{version}-{tag}.whl"
    files = {f"loopgrad/{path.relative_to(package)}": path.read_bytes() for path in sorted(package.rglob("*"))
             if path.is_file() and path.suffix != ".pyc"}
    files |= {f"{info}/METADATA": METADATA.format(version=version).encode(),
              f"{info}/WHEEL": WHEEL.format(tag=tag).encode(), f"{info}/LICENSE": (ROOT / "LICENSE").read_bytes()}
    files[f"{info}/RECORD"] = ("".join(record_line(*each) for each in files.items()) + f"{info}/RECORD,,\n").encode()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        with zipfile.ZipFile(Path(scratch, name), "w") as wheel:
            for path, content in files.items():
                wheel.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)
        Path(scratch, name).replace(folder / name)
    return name


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.check_call([ROOT / "dev", "python", scratch], env={**os.environ, "PYTHON": sys.executable})
        return write_wheel(Path(scratch, "loopgrad"), Path(wheel_directory))


if __name__ == "__main__":
    print(f"Wrote {sys.argv[1]}/{build_wheel(sys.argv[1])}")
