"""The errors that reach users as a message and an exit status, never as a traceback."""

INTERRUPTED = 130  # The exit status after Ctrl-C, as shells give it.


class SurefootError(Exception):
    """The base class of errors that are shown to the user as a message, with an exit status.

    Example:
        try:
            batch.submit().wait()
        except surefoot.SurefootError as error:
            sys.exit(str(error))
    """

    exit_status = 1


class BadInput(SurefootError):
    """The user's request is not valid or cannot be carried out. Nothing was changed.

    Example:
        try:
            batch.submit()
        except surefoot.BadInput as error:
            print(error)  # Each problem, with its file and line.
    """

    exit_status = 2


class NotFound(BadInput):
    """An address or a name that matches nothing."""


class Incomplete(BadInput):
    """The caller asked for all the results of some jobs, and only a part of them can be had."""


class NotStored(BadInput):
    """A submission refers to a file that the store does not have for this submitter.

    The client can upload the file and submit again.
    """


class TooLarge(BadInput):
    """A request exceeds one of the documented limits."""


class JobFailed(SurefootError):
    """A job whose result was asked for has failed, and there is no exception from the job to raise.

    The message gives the cause.

    Example:
        try:
            score = fit.file("score").read_text()
        except surefoot.JobFailed as error:
            print(error)
    """


class Unavailable(SurefootError):
    """The server cannot be reached, or cannot save the requested change.

    Example:
        try:
            status = handle.status()
        except surefoot.Unavailable:
            status = None  # The jobs go on. Ask again later.
    """

    exit_status = 3


class Unauthenticated(Unavailable):
    """The token is missing, unknown, expired or revoked."""


class Forbidden(Unavailable):
    """The token's role does not allow the request."""
