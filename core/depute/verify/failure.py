"""The error that a failed check raises."""

from depute.errors import AccuracyError

REMEDY = "check=False skips this check"


def failure(check: str, stage: str, message: str) -> AccuracyError:
    """`check` is "capture", "lowering" or "loss", and `stage` is the stage of export at fault."""
    error = AccuracyError(f'the {check} check fails at the stage "{stage}". {message}')
    error.check, error.stage = check, stage
    return error
