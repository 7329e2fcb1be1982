from effbench_devices.errors import DeviceError
from effbench_methods.errors import MethodError, VariantError


class InputError(Exception):
    """An argument, file or folder that cannot be used. The message gives the cause and the remedy."""


# What a caller can catch to tell bad input or set-up from a bug. The commands exit with 2 on these.
USER_ERRORS = (InputError, DeviceError, MethodError, VariantError, OSError)
