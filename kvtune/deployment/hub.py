"""Fetching a model's config.json from the Hugging Face Hub."""

from pathlib import Path

from kvtune.errors import InputError, MissingResourceError

CONFIG_FILE = "config.json"


def download_config(repo_id: str) -> Path:
    """Return the path of the repository's config in the Hub client's cache."""
    from huggingface_hub import errors, hf_hub_download

    offline = f"or give a preset or the path of its {CONFIG_FILE}."
    try:
        return Path(hf_hub_download(repo_id, CONFIG_FILE))
    except errors.GatedRepoError as error:
        raise InputError(
            f"{repo_id}: the model is gated. Accept its licence on Hugging Face and set HF_TOKEN, "
            f"{offline}"
        ) from error
    except (
        errors.RepositoryNotFoundError,
        errors.DisabledRepoError,
        errors.HFValidationError,
    ) as error:
        raise InputError(
            f"{repo_id}: no such file, folder or Hugging Face model. Check the spelling, set "
            f"HF_TOKEN if it is private, {offline}"
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(
            f"{repo_id}: the repository has no {CONFIG_FILE}. Name the model that it was made "
            f"from, {offline}"
        ) from error
    except Exception as error:  # the client lets errors of its HTTP library and cache through
        cause = error.__cause__ or error
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        raise MissingResourceError(
            f"{repo_id}: can't fetch its {CONFIG_FILE} from Hugging Face: {reason}. Check the "
            f"network and HF_TOKEN, {offline}"
        ) from error
