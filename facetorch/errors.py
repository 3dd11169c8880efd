"""Errors that a user can act on. The command line shows them as one line, without a traceback."""


class FacetorchError(ValueError):
    """Bad input or settings. The message names the file or key, and what to do."""


class ScanError(FacetorchError):
    """One scan cannot be used. A run lists it as failed and goes on."""


class SettingError(FacetorchError):
    """One setting is refused. The message starts with its name, so a caller can put the name of its group before it."""
