"""Every error and warning that depute raises."""


class Error(Exception):
    """The base class of every exception that depute raises."""


class ExportError(Error):
    """The model cannot be exported as asked."""


class AccuracyError(ExportError):
    """The exported program's outputs differ from the model's by more than the tolerance."""

    # The check that failed: "capture" (the graph against the eager model), "lowering" (the file
    # against that graph) or "loss" (a quantized or fp16 file against the float model).
    check: str = ""
    # The stage of export at fault, such as "torch.export", "quantization" or "backend".
    stage: str = ""


class LoadError(Error):
    """A file is unreadable or damaged, or cannot run on this machine."""


class InputError(Error):
    """A call's arguments are invalid, such as an input of the wrong shape or dtype."""


class BackendError(Error):
    """A backend's plugin is missing, cannot be loaded, or failed."""


class Unavailable(BackendError):
    """A backend's device is absent, or is not the one that the file was compiled for.

    A file from `depute.combine` holds several alternative programs. If a backend raises this while
    one of them loads, the next is tried.
    """


class Cancelled(Error):
    """A run was stopped by `Module.cancel`."""


class Unsupported(Error):
    """Raised by a backend to decline a node or a partition. The message is shown as the reason."""


class ExperimentalWarning(UserWarning):
    """Warns, once, that the function or class in use may change in any release."""
