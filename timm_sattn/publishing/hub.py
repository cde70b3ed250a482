"""Uploads a folder as one commit. The token is huggingface_hub's business alone."""

from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from timm_sattn.errors import SattnError, some

# timm's own uploader leaves this pickle, which would now hold other weights than the safetensors.
_PICKLE = "pytorch_model.bin"


def check_repo_name(repo: str) -> None:
    try:
        validate_repo_id(repo)
        valid = "/" in repo
    except HFValidationError:
        valid = False
    if not valid:
        raise SattnError(f"'{repo}' is not OWNER/NAME in letters, digits, '-', '_' and '.'.")


def require_token() -> None:
    if not get_token():
        raise SattnError("You are not logged in to the Hub. Run 'hf auth login', or set HF_TOKEN.")


def upload(folder: Path, repo: str, public: bool) -> str:
    """Returns the repository's address. Nothing becomes public unless `public` says so."""
    api = HfApi()
    try:
        address = api.create_repo(repo, private=True, exist_ok=True)
        info = api.model_info(repo)
        if not info.private and not public:
            raise SattnError(
                f"{repo} exists and is public, so nothing was sent. Add --public, or choose "
                "another name."
            )
        there = {sibling.rfilename for sibling in info.siblings or ()}
        others = there - {file.name for file in folder.iterdir()} - {_PICKLE, ".gitattributes"}
        if public and info.private and others:
            raise SattnError(
                f"{repo} is private and holds other files, which --public would show to everyone: "
                f"{some(sorted(others))}. Nothing was sent. Choose another name."
            )
        api.upload_folder(
            repo_id=repo,
            folder_path=folder,
            delete_patterns=_PICKLE,
            commit_message="Upload with timm-sattn",
        )
        if public and info.private:
            api.update_repo_settings(repo, private=False)
    except SattnError:
        raise
    except Exception as error:  # Which HTTP library raises depends on huggingface_hub's version.
        raise SattnError(_explain(error, repo)) from None
    return str(address)


def _explain(error: Exception, repo: str) -> str:
    status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
    if status == 401:
        return "The Hub does not accept your token. Run 'hf auth login' with a new one."
    if status in (403, 404):
        owner = repo.partition("/")[0]
        return f"Your token may not write to {repo}. Use one with write access to '{owner}'."
    answered = error if isinstance(error, HfHubHTTPError) else error.__cause__
    # For a card that the Hub refuses, the client lists the reasons below its first line.
    reason = getattr(answered, "server_message", None) or " ".join(str(error).split())[:500]
    # A client's complaint about a header would quote the token.
    reason = (reason or type(error).__name__).replace(get_token() or "\0", "***")
    return f"The upload to {repo} failed ({reason}). It is safe to run the command again."
