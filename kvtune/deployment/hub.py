"""Fetching a model's config.json from the Hugging Face Hub."""

from pathlib import Path

from kvtune.hub import download

CONFIG_FILE = "config.json"


def download_config(repo_id: str) -> Path:
    return download(repo_id, CONFIG_FILE, f"give a preset or the path of its {CONFIG_FILE}")
