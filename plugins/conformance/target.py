"""The backend under test, and the exceptions for a case that does not pass."""

import contextlib
import pickle
from dataclasses import dataclass
from typing import Any

from depute import plugins
from depute.errors import InputError, Unsupported
from depute.plugins import BackendInfo, Partitioner

# The cap on the fp32 tolerance that a backend may declare. It is loose enough for a GPU.
_MAX_TOLERANCE = 1e-3


class Failure(AssertionError):
    """The backend gave a wrong answer, or broke a rule of the contract."""


class Refused(Unsupported):
    """A run gave InputError for a value that the hardware does not have, such as NaN."""


class Deviated(Unsupported):
    """The answer differs from PyTorch's in a way that the backend has declared."""


@dataclass(frozen=True)
class Target:
    """A backend's name or a partitioner, and a quantizer to use instead of the backend's own."""

    backend: str | Partitioner
    quantizer: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.backend, (str, Partitioner)):
            raise InputError(
                f"got {self.backend!r}, but a backend's name or a partitioner is needed"
            )

    @property
    def info(self) -> BackendInfo:
        given = self.backend
        return plugins.find(given if isinstance(given, str) else given.backend_id)

    @property
    def tolerance(self) -> float:
        return min(self.info.tolerance, _MAX_TOLERANCE)

    def partitioner(self, variant: str = "") -> Partitioner:
        usual = plugins.partitioner(self.backend)
        return usual.variants()[variant]() if variant else usual

    def schemes(self) -> list[str]:
        """Name each distinct quantization scheme. A quantizer with no named schemes gives [""]."""
        if self.quantizer or self.info.quantizer is None:
            return [""] if self.quantizer else []
        named = getattr(self.info.load("quantizer"), "schemes", {"": None})
        first_names = {scheme: name for name, scheme in reversed(named.items())}
        return [name for name in named if name in first_names.values() and "embedding" not in name]

    def pack(self) -> bytes:
        """Pickle the target for `unpack` in another process.

        The BackendInfo is included, so that `unpack` can register a plugin that has no entry point.
        """
        info = None
        with contextlib.suppress(Exception):
            info = pickle.dumps(self.info)
        try:
            return pickle.dumps((self, self.info.name, info))
        except Exception as error:
            raise InputError(
                f"cases run in another process, but the partitioner or the quantizer cannot be "
                f"pickled: {error}. Define its class in a module, or give the backend's name"
            ) from error


def unpack(packed: bytes) -> Target:
    target: Target
    target, name, info = pickle.loads(packed)
    if info and name not in plugins.installed():
        plugins.register(pickle.loads(info))
    return target
