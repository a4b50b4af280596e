"""The proxy settings that Flower's clients take from the environment."""

import httpx

from fedgeom.utils.errors import InputError


def require_usable_proxies() -> None:
    """Raise an `InputError` if the environment's proxy settings would make every request fail."""
    try:
        httpx.Client().close()
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        raise InputError(
            f"The proxy settings cannot be used ({error}). Check ALL_PROXY, HTTPS_PROXY and NO_PROXY."
        ) from None
