class InputError(Exception):
    """Something a user gave us is wrong. The message names the cause and what to change."""
