class DeviceError(Exception):
    """A device cannot be used. The message gives the cause and the remedy."""


class JobFailedError(DeviceError):
    """One job failed, crashed, hung or lost its link. The device may still take others."""

    def __init__(self, message: str, file_index: int | None = None) -> None:
        super().__init__(message)
        self.file_index = file_index  # Of the file in flight, where that is known.
