"""Finds a pretrained encoder's files for `Encoder`, on this machine or on the Hugging Face hub."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

from fedgeom.utils.errors import InputError
from fedgeom.utils.files import cache_folder, write_json

_PATTERNS = ("config.json", "preprocessor_config.json", "processor_config.json", "model*.safetensors*")
"""Nothing else is fetched or read: other weight files are pickles, and other files may be code."""
_TOKENIZER_PATTERNS = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json", "merges.txt")
MODULES = "modules.json"
"""The list of a sentence encoder's steps, such as its network and its pooling, as sentence-transformers saves it."""
_SENTENCE_PATTERNS = (
    *_TOKENIZER_PATTERNS,
    *("vocab.txt", "added_tokens.json", "*.model", "sentence_*_config.json", "config_sentence_transformers.json"),
    *("[0-9]*_*/config.json", "[0-9]*_*/model.safetensors"),
)
_TIMEOUT_SECONDS = 30
_HUB_PREFIX = re.compile(r"^(timm:)?hf[-_]hub:")
"""timm's way of naming a repository on the hub."""
_HUB_NAME = re.compile(r"(timm:[\w.-]+|\w[\w.-]*/\w[\w.-]*)(@[\w.-]+(/\w[\w.-]*)*)?")
_CONVERTED = {"openai/clip-vit-base-patch32": "c237dc49a33fc61debc9276459120b7eac67e7ef"}
"""The presets' encoder has only a pickle on its main branch. This revision is the hub's conversion to safetensors."""


def is_hub_name(name: str) -> bool:
    """Return whether `name` has the form of a model's name on the hub or in timm, with or without a revision."""
    return bool(_HUB_NAME.fullmatch(plain_name(name)))


def plain_name(name: str) -> str:
    """Return a hub name without the prefix `hf-hub:`, which timm's model cards use."""
    return _HUB_PREFIX.sub("", name)


def is_text_encoder(folder: Path) -> bool:
    """Return whether the folder has a tokenizer or a sentence encoder's steps, and nothing that is for images."""
    return not _describes_images(folder) and any((folder / name).is_file() for name in (MODULES, *_TOKENIZER_PATTERNS))


def files_in(folder: Path) -> list[Path]:
    """Return the files in `folder` that make up an encoder: its configuration, preprocessing and weights."""
    patterns = (*_PATTERNS, *_SENTENCE_PATTERNS, MODULES) if is_text_encoder(folder) else _PATTERNS
    return sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())


def digest_of(folder: Path) -> str:
    """Return a hash of the network's configuration and weights, which does not depend on where they came from."""
    digest = hashlib.sha256()
    for path in files_in(folder):
        if "processor" not in path.name:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def locate(name: str) -> tuple[Path, str | None]:
    """Return the encoder's folder, and its commit if it is from the hub. `name` may end in @REVISION.

    A copy that was once downloaded is used without asking the hub, so that its main branch cannot move under a study.
    """
    if Path(name).is_dir():
        return _complete(Path(name), name), None
    if not is_hub_name(name):
        raise InputError(f"The encoder '{name}' is no folder, nor a hub name such as facebook/dinov2-small.")
    repository, _, revision = plain_name(name).partition("@")
    if repository.startswith("timm:"):
        repository = _timm_repository(repository.removeprefix("timm:"))
    pinned = revision or _CONVERTED.get(repository)
    folder = _downloaded(repository, pinned) or _download(repository, pinned)
    return _complete(folder, name), folder.name


def with_tokenizer(folder: Path, repository: str, revision: str | None) -> Path:
    """Return the same folder, after fetching a hub model's tokenizer into it if that is not there yet."""
    if revision is None or any(folder.glob("tokenizer.json")) or any(folder.glob("vocab.json")):
        return folder
    return _download(repository, revision, _TOKENIZER_PATTERNS)


def _downloaded(repository: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(repository, "config.json", revision=revision)
    except ValueError as error:
        raise InputError(f"The encoder '{repository}' is no folder, nor a hub name. {error}") from None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    # Other programs, and a download that was cut short, leave only some of the files.
    described = _describes_images(folder) or (folder / MODULES).is_file() or _lacks_modules(folder).is_file()
    return folder if described and _has_weights(folder) else None


def _lacks_modules(folder: Path) -> Path:
    """Return the file which notes that this commit has no list of modules, so that the hub is not asked again."""
    return cache_folder() / "encoders" / f"no-modules-{folder.name}.json"


def _describes_images(folder: Path) -> bool:
    """timm keeps its preprocessing in config.json, and transformers in a file of its own."""
    with suppress(OSError, ValueError, TypeError):
        if "architecture" in json.loads((folder / "config.json").read_bytes()):
            return True
    return any(folder.glob("*processor_config.json"))


def _download(repository: str, revision: str | None, patterns: tuple[str, ...] = _PATTERNS) -> Path:
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.errors import GatedRepoError

    try:
        # The download itself has no timeout.
        HfApi().repo_info(repository, revision=revision, timeout=_TIMEOUT_SECONDS)
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=list(patterns)))
        if _has_weights(folder) and not _describes_images(folder):
            # The list of modules comes last, and so shows that the download is complete.
            for more in (_SENTENCE_PATTERNS, [MODULES]):
                snapshot_download(repository, revision=revision, allow_patterns=list(more))
            if not (folder / MODULES).is_file():
                with suppress(OSError):
                    write_json(_lacks_modules(folder), {})
        return folder
    except Exception as error:  # The hub's client raises its own kinds, and those of its HTTP library.
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise InputError(
                f"The encoder '{repository}' is gated. Accept its terms on its page of the Hugging Face hub, and "
                "once access is granted, run `hf auth login` or set HF_TOKEN."
            ) from None
        cause = str(error).strip().partition("\n")[0]
        pinned = f" --revision {revision}" if revision else ""
        raise InputError(
            f"The encoder '{repository}' could not be downloaded ({cause}). Check the name. With no network "
            f"here, run `hf download {repository}{pinned} --local-dir FOLDER` on another machine, copy the "
            "folder over, and pass --encoder FOLDER."
        ) from None


def _timm_repository(name: str) -> str:
    import timm

    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None or not config.hf_hub_id:
        raise InputError(f"timm has no pretrained model '{name}'. See timm.list_pretrained() for the names.")
    return config.hf_hub_id


def _has_weights(folder: Path) -> bool:
    shards = list(folder.glob("model-*-of-*.safetensors"))
    whole = bool(shards) and shards[0].stem.endswith(f"-of-{len(shards):05}")
    return whole or (folder / "model.safetensors").is_file()


def _complete(folder: Path, name: str) -> Path:
    if not ((folder / "config.json").is_file() and _has_weights(folder)):
        raise InputError(
            f"The encoder '{name}' needs config.json and model.safetensors. Weights in other formats are "
            "pickles, which are unsafe to load: save the model again with save_pretrained. If the hub has "
            "converted it in a pull request, name that, as in NAME@refs/pr/66."
        )
    return folder
