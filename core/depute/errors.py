"""Every error and warning that depute raises."""


class Error(Exception):
    """The base of them all."""


class ExportError(Error):
    """The model cannot be exported as asked."""


class AccuracyError(ExportError):
    """The exported program does not give the model's answer."""

    # The check that failed: "capture", "lowering" or "loss".
    check: str = ""
    # The step of export at fault, such as "torch.export", "quantization" or "backend".
    stage: str = ""


class LoadError(Error):
    """The file cannot be read, or cannot run here."""


class InputError(Error):
    """A call's arguments do not fit the program."""


class BackendError(Error):
    """A plugin is missing, broken or failed."""


class Unsupported(Error):
    """Raised by a backend to decline a node or a partition. The message is shown as the reason."""


class DeprecatedWarning(FutureWarning):
    """This still works, but has a successor. Unlike a DeprecationWarning, it shows by default."""


class ExperimentalWarning(UserWarning):
    """Any release may change this."""
