"""Published weights, kept where their libraries keep them. A file that is already there needs no network or torch."""

import os
import re
from pathlib import Path

from effbench_methods.backbones.cards import Listing
from effbench_methods.errors import MethodError

_HUB_FILE = "model.safetensors"
_WITHOUT = "Give a file with --weights, or train from the start with --weights none."


def downloaded(listing: Listing) -> Path | None:
    if listing.repository:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(listing.repository, _HUB_FILE)
        return Path(found) if isinstance(found, str) else None
    if listing.url is None:
        raise MethodError(f"{listing.name} has no published weights. {_WITHOUT}")
    path = _torch_hub_path(listing.url)
    return path if path.is_file() else None


def download(listing: Listing) -> Path:
    try:
        if listing.repository:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(listing.repository, _HUB_FILE))
        from torch.hub import download_url_to_file

        assert listing.url
        path = _torch_hub_path(listing.url)
        path.parent.mkdir(parents=True, exist_ok=True)
        checksum = re.search(r"-([a-f0-9]{8,})\.", path.name)
        download_url_to_file(listing.url, str(path), hash_prefix=checksum[1] if checksum else None, progress=False)
    except Exception as error:  # Each client has errors of its own.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise MethodError(
            f"The weights of {listing.name} could not be downloaded ({cause}). Check the connection. {_WITHOUT}"
        ) from error
    return path


def _torch_hub_path(url: str) -> Path:
    home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
    return Path(home, "hub", "checkpoints", url.rpartition("/")[2]).expanduser()
