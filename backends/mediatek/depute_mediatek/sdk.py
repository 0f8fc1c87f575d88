"""Calling `ncc-tflite`, the compiler of the NeuroPilot SDK."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from depute import BackendError
from depute.plugins import Unsupported

REMEDY = "Put ncc-tflite on PATH, or set NEUROPILOT_SDK to the SDK's folder"
_FOLDERS = ("neuron_sdk/host/bin", "host/bin")
# Exit statuses from 126 up come from the shell or the loader, and say nothing about the model.
_CANNOT_START = 126


def find_compiler() -> str | None:
    root = os.environ.get("NEUROPILOT_SDK")
    if not root:
        return shutil.which("ncc-tflite")
    for folder in _FOLDERS:
        if found := shutil.which(Path(root, folder, "ncc-tflite")):
            return os.fspath(found)
    raise BackendError(
        f"NEUROPILOT_SDK is {root}, which has no executable ncc-tflite in "
        f"{' or '.join(_FOLDERS)}. Set it to the SDK's folder, or unset it"
    )


def compile_dla(model: bytes, flags: Sequence[str], timeout: float) -> bytes:
    """Compile a TFLite model to a DLA, the binary format of MediaTek's NPU.

    Raises Unsupported if the compiler refuses the model, and BackendError for any other failure.
    """
    found = find_compiler()
    if found is None:
        raise BackendError(f"a DLA needs the NeuroPilot SDK. {REMEDY}")
    compiler = Path(found).resolve()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.tflite").write_bytes(model)
        # Relative file names keep the temporary folder's name out of the DLA.
        status, said = _run(compiler, [*flags, "model.tflite", "-o", "model.dla"], folder, timeout)
        if 0 < status < _CANNOT_START:
            raise Unsupported(f"ncc-tflite exits with status {status}: {said}")
        output = Path(folder, "model.dla")
        if status == 0 and output.is_file() and (dla := output.read_bytes()):
            return dla
    fault = f"was ended by signal {-status}" if status < 0 else f"exits with status {status}"
    raise BackendError(
        f"{compiler} {fault if status else 'wrote no DLA'}: {said}. Check the SDK's installation, "
        "or give dla=False to keep the TFLite"
    )


def _run(compiler: Path, arguments: Sequence[str], folder: str, timeout: float) -> tuple[int, str]:
    """Run the compiler, and return its exit status and the end of its output."""
    libraries = [str(compiler.parent.parent / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    try:
        process = subprocess.Popen(
            [compiler, *arguments],
            cwd=folder,
            env={**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise BackendError(f"cannot start {compiler}: {error.strerror}") from error
    with process:
        try:
            said = process.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            raise BackendError(
                f"{compiler} did not finish in {timeout:g} s. Give NeuroPilotPartitioner a longer "
                "timeout, or dla=False to keep the TFLite"
            ) from None
        finally:
            # The compiler may be a script, so kill its whole process group.
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    message = " ".join(said.decode(errors="replace").split())
    return process.returncode, message[-500:] or "no message"
