"""The rule for every upload: a repository is private unless the user asks for public."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import httpx


@contextmanager
def hub_errors(repo_id: str) -> Iterator[None]:
    """Turns a refusal or a failed connection into one line."""
    try:
        yield
    except HfHubHTTPError as error:
        status = error.response.status_code
        remedy = "; run `hf auth login` with a token that may write there" if status in (401, 403) else ""
        cause = error.server_message or error.response.reason_phrase
        raise OSError(f"{repo_id}: the Hub answered {status} ({cause}){remedy}") from error
    except httpx.TransportError as error:
        raise ConnectionError(f"{repo_id}: can't reach the Hub ({error})") from error


def open_repository(
    repo_id: str, repo_type: str = "model", private: bool | None = None, token: bool | str | None = None
) -> str:
    """Creates the repository if need be, checks that the upload may go there, and returns its `owner/name`.

    Only `private=False` allows a public repository. An existing one's visibility is never changed.
    """
    api, public = HfApi(token=token), private is False
    with hub_errors(repo_id):
        repo_id = api.create_repo(repo_id, repo_type=repo_type, private=not public, exist_ok=True).repo_id
        api.auth_check(repo_id, repo_type=repo_type, write=True)
        if not public and not api.repo_info(repo_id, repo_type=repo_type).private:
            raise ValueError(
                f"{repo_id}: the repository is public; to publish, pass --public (private=False in Python)"
            )
    return repo_id
