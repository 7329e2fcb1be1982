class JobError(Exception):
    """A job cannot be done. The message gives the cause and the remedy, and goes to the user as it is."""
