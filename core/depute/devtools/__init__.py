"""Developer tools: inspecting files, profiling runs, and the results of `depute.compare`."""

from typing import TYPE_CHECKING

from depute._lazy import EQUIVALENTS, lazy_exports

if TYPE_CHECKING:
    from depute.devtools.comparison import Comparison, Layer
    from depute.devtools.profile import Op, Profile
    from depute.devtools.traces import read_profile

__all__ = ["Comparison", "Layer", "Op", "Profile", "read_profile"]

_MODULES = {"Comparison": ".comparison", "Layer": ".comparison", "read_profile": ".traces"}
__getattr__ = lazy_exports(
    __name__, _MODULES | {"Op": ".profile", "Profile": ".profile"}, instead=EQUIVALENTS
)
