"""What boltz raises and warns."""


class InputError(ValueError):
    """A mistake that the user can mend. The message says what was found, where, and what to do."""


class ChangedCode(InputError):
    """The user's own code no longer gives the goodness that it gave when a model was saved."""


class DivergenceError(FloatingPointError):
    """A parameter stopped being finite in training. `.run` holds the run up to that point."""


class MixingWarning(UserWarning):
    """The chains could not be shown to have reached equilibrium."""
