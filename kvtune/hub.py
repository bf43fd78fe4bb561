"""Fetching a model's files from the Hugging Face Hub."""

import re
from pathlib import Path

from kvtune.errors import InputError, MissingResourceError

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def download(repo_id: str, file: str, alternative: str) -> Path:
    """Return the file's path in the Hub client's cache. Errors end with the `alternative`."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo_id, file))
    except errors.GatedRepoError as error:
        raise InputError(
            f"{repo_id}: the model is gated. Accept its licence on Hugging Face and set HF_TOKEN, "
            f"or {alternative}."
        ) from error
    except (
        errors.RepositoryNotFoundError,
        errors.DisabledRepoError,
        errors.HFValidationError,
    ) as error:
        raise InputError(
            f"{repo_id}: no such file, folder or Hugging Face model. Check the spelling, set "
            f"HF_TOKEN if it is private, or {alternative}."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(
            f"{repo_id}: the repository has no {file}. Name the model that it was made "
            f"from, or {alternative}."
        ) from error
    except Exception as error:  # the client lets errors of its HTTP library and cache through
        cause = error.__cause__ or error
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        raise MissingResourceError(
            f"{repo_id}: can't fetch its {file} from Hugging Face: {reason}. Check the "
            f"network and HF_TOKEN, or {alternative}."
        ) from error


def download_if_present(repo_id: str, file: str, alternative: str) -> Path | None:
    """Like `download`, but None if the repository lacks the file or, offline, the cache does."""
    from huggingface_hub import errors

    try:
        return download(repo_id, file, alternative)
    except (InputError, MissingResourceError) as error:
        absent = errors.RemoteEntryNotFoundError | errors.LocalEntryNotFoundError
        if isinstance(error.__cause__, absent):
            return None
        raise
