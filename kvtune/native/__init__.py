"""The thin layer over numba that lets kernels be written as ordinary classes and functions.

It reaches into numba's internals, so importing it refuses any numba that it wasn't tested with.
"""

from kvtune.errors import MissingResourceError

NUMBA_REQUIREMENT = "numba>=0.65,<0.69"
_TESTED_RELEASES = ("0.65.", "0.66.", "0.67.", "0.68.")


def _check_numba() -> None:
    installed = "numba"
    try:
        import numba

        installed = f"numba {numba.__version__}"
        if not numba.__version__.startswith(_TESTED_RELEASES):
            raise ImportError("kvtune is not tested with that version")
        from kvtune.native import bits, pointers  # noqa: F401  (these reach all of the internals)
    except (ImportError, AttributeError) as error:
        raise MissingResourceError(
            f"{installed} can't be used: {str(error).rstrip('.')}. "
            f"Run: pip install --force-reinstall '{NUMBA_REQUIREMENT}'"
        ) from error


_check_numba()
