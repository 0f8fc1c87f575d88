"""Developer tools: inspecting files, profiling runs, and the results of `depute.compare`."""

from typing import TYPE_CHECKING

from depute._lazy import lazy_exports

if TYPE_CHECKING:
    from depute.devtools.comparison import Comparison, Layer
    from depute.devtools.profile import Op, Profile
    from depute.devtools.traces import read_profile

__all__ = ["Comparison", "Layer", "Op", "Profile", "read_profile"]

__getattr__ = lazy_exports(
    __name__,
    {
        "Comparison": ".comparison",
        "Layer": ".comparison",
        "Op": ".profile",
        "Profile": ".profile",
        "read_profile": ".traces",
    },
)
