"""The exception types that bookdim reports to users."""


class BookdimError(Exception):
    """An error that the user can fix. The CLI prints its message without a traceback.

    Example:
        >>> try:
        ...     tables = api.open_folder("missing")
        ... except api.BookdimError as error:
        ...     print(error)
    """


class ResumableError(BookdimError):
    """A lack of disk, memory, network or time. The command was valid, and running it again resumes."""


class InsufficientDataError(BookdimError):
    """One branch of the pipeline has too little data. The other branch may still run."""


class MissingInputError(InsufficientDataError):
    """The input has no reviews or no ratings, before any filter is applied."""
