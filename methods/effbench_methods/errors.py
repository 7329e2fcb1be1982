class MethodError(Exception):
    """A model, checkpoint or option that cannot be used. The message gives the cause and the remedy."""


class VariantError(Exception):
    """One training or export went wrong. Other variants are not affected."""
