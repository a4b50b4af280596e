"""The frozen encoder that turns images or texts into embeddings: the `[encoder]` table, and the encoder's identity.

An `Encoder` is only a description, which models, files of embeddings and sites record and compare. The package
`backbones` loads the network itself.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, JsonValue

from fedgeom.core.record import Record
from fedgeom.models.encoder_files import digest_of, files_in, is_text_encoder, locate, plain_name, with_tokenizer
from fedgeom.models.preprocessing import Preprocessing, Tokenization
from fedgeom.utils.devices import Device
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import cache_folder, read_json, write_json
from fedgeom.utils.settings import Count, Settings, parse

DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_TEXT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SHARED_KEYS = ("name", "image_size", "arguments", "layers", "legacy_pooling", "precision", "views")
"""The keys of `[encoder]` that shape the embeddings, which a coordinator passes on to its sites."""
_MEMO_FORMAT = 1


class EncoderSettings(Settings):
    """The `[encoder]` table."""

    name: str | None = Field(
        None,
        description="A name on the Hugging Face hub (optionally with @REVISION), `timm:NAME`, or a local folder. "
        f"The default is the encoder recorded in any file from `fedgeom embed`, or else {DEFAULT_ENCODER} for images "
        f"and {DEFAULT_TEXT_ENCODER} for texts.",
    )
    image_size: Annotated[int, Field(ge=8, le=2048)] | None = Field(
        None,
        description="Resize each whole image to a square of this many pixels a side, instead of using the "
        "encoder's own crop.",
    )
    arguments: dict[str, JsonValue] = Field(
        {},
        description="For a timm model, the arguments that its model card passes to `create_model`. Give layers by "
        "name.",
    )
    layers: bool | None = Field(
        None,
        description="Also compute the encoder's inner layers, which fedjoint may use. By default `fit` and `run` "
        "do, and `embed` does not.",
    )
    legacy_pooling: bool = Field(
        False, description="Pool the encoder's output as fedgeom 0.1.0 did, to match embeddings that it made."
    )
    precision: Literal["float32", "bfloat16", "int8"] | None = Field(
        None,
        description="The encoder's arithmetic. `int8` is faster on x86 processors, and `bfloat16` on GPUs and on "
        "processors that have that type. Both change the embeddings slightly, so the model records the choice. The "
        "default is the precision recorded in any file from `fedgeom embed`, or else `float32`.",
    )
    views: Literal[1, 2] = Field(
        1, description="With 2, each image also gets the embedding of an augmented copy, which FedRG uses."
    )
    bundle: bool | None = Field(
        None, description="Copy the encoder into `model/`. By default `fit` does so if the encoder is a local folder."
    )
    device: Device = Field(
        "auto", description="The PyTorch device of the encoder. `auto` uses CUDA or MPS if available."
    )
    batch_size: Count | None = Field(
        None, description="The number of images or texts encoded at once. The default depends on the device."
    )

    def encoder(self, in_use: Encoder | None = None, for_text: bool = False) -> Encoder:
        """Return the encoder that these settings name. If it is the one already `in_use`, it keeps that pooling.

        `for_text` chooses the default encoder, if they name none.
        """
        default = DEFAULT_TEXT_ENCODER if for_text else DEFAULT_ENCODER
        plain = Encoder.plain(self.name or default, self.image_size, self.arguments)
        plain = replace(plain, precision=None if self.precision == "float32" else self.precision)
        return plain if self.legacy_pooling or plain == in_use else replace(plain, pooling=plain.readouts().pooling)

    @property
    def names_encoder(self) -> bool:
        """Whether the settings say which encoder to use. Otherwise the data decide."""
        return bool(self.name or self.image_size or self.arguments)


class Readouts(NamedTuple):
    """What a network offers. The fields are as in `Encoder`."""

    pooling: str | None
    widths: tuple[int, ...]


class _UnusableError(InputError):
    """The network's files are here, but no new embeddings should be made with it."""


class _Stored(Settings):
    """The entry `encoder` of a model or a file of embeddings. Format 1 has only the first three fields."""

    name: str
    revision: str | None
    digest: str
    arguments: dict[str, JsonValue] = Field({})
    pooling: Literal["projection", "classifier", "unmasked", "mean", "token", "avg"] | None = None
    precision: Literal["bfloat16", "int8"] | None = None
    widths: list[Count] = Field([])


@dataclass(frozen=True)
class Encoder:
    """The description of an encoder. Two are equal if they give the same pooled output, whatever they are called."""

    digest: str
    preprocessing: Preprocessing | Tokenization
    name: str = field(compare=False)
    """Its name on the Hugging Face hub, or that of its folder."""
    revision: str | None = field(compare=False)
    """The hub's commit, or None for a folder."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """For the constructor of a timm model."""
    pooling: str | None = None
    """How the output becomes one vector, as the adapters in `backbones` name it. None is the plain output."""
    widths: tuple[int, ...] = field(default=(), compare=False)
    """If embeddings include inner layers, the width of the pooled output and then that of each layer."""
    source: str | None = field(default=None, compare=False)
    """Where to load it from, if not by its name."""
    precision: str | None = None
    """The faster arithmetic that was chosen, `bfloat16` or `int8`. None is float32."""

    @classmethod
    def named(cls, name: str, image_size: int | None) -> Encoder:
        """Describe the encoder with this hub name or in this folder, pooled as its authors intend."""
        return EncoderSettings(name=name, image_size=image_size).encoder()

    @classmethod
    def plain(cls, name: str, image_size: int | None, arguments: Mapping[str, Any]) -> Encoder:
        """Describe the plain output of the encoder with this name, and download it if need be."""
        folder, revision = locate(name)
        if (image_size or arguments) and is_text_encoder(folder):
            key = "image_size" if image_size else "arguments"
            raise InputError(f"encoder.{key} is for encoders of images, and {name} reads text. Remove it.")

        def describe() -> Record:
            from fedgeom.models.backbones import read_preprocessing
            from fedgeom.models.backbones.sentences import SentenceBackbone

            steps = (
                SentenceBackbone(folder).tokenization
                if is_text_encoder(folder)
                else read_preprocessing(folder, image_size)
            )
            full_name = plain_name(name).partition("@")[0] if revision else str(folder.absolute())
            return cls(digest_of(folder), steps, full_name, revision).as_record()

        stamps = [(str(path.absolute()), path.stat().st_size, path.stat().st_mtime_ns) for path in files_in(folder)]
        record = _remembered([name, image_size, stamps], describe)
        return replace(cls.from_record(record, f"The cache in {cache_folder()}"), arguments=dict(arguments))

    @classmethod
    def from_record(cls, record: Mapping[str, Any], origin: str) -> Encoder:
        """Read what `as_record` wrote. `origin` names the record's source in an error message."""
        try:
            stored = parse(_Stored, record["encoder"], "encoder").model_dump()
            steps = record["preprocessing"]
            preprocessing = parse(Tokenization, steps, "") if "max_tokens" in steps else parse(Preprocessing, steps, "")
        except (KeyError, TypeError, InputError):
            raise InputError(f"{origin} is damaged: its description of the encoder cannot be read.") from None
        stored["widths"] = tuple(stored["widths"])
        return cls(preprocessing=preprocessing, **stored)

    def as_record(self) -> Record:
        """Return the entries `encoder` and `preprocessing`, as models and files of embeddings store them."""
        stored = {"name": self.name, "revision": self.revision, "digest": self.digest, **self.options}
        widths = {"widths": list(self.widths)} if self.widths else {}
        return {"encoder": stored | widths, "preprocessing": self.preprocessing.model_dump()}

    @property
    def reads_text(self) -> bool:
        """Whether it is a sentence encoder, and not one of images."""
        return isinstance(self.preprocessing, Tokenization)

    @property
    def image_steps(self) -> Preprocessing:
        """The preprocessing of an encoder of images."""
        assert isinstance(self.preprocessing, Preprocessing)
        return self.preprocessing

    def __str__(self) -> str:
        options = "".join(f", {name} {value}" for name, value in self.options.items())
        if isinstance(self.preprocessing, Tokenization):
            return f"{self.name} (weights {self.digest[:8]}, up to {self.preprocessing.max_tokens} tokens{options})"
        cut = "stretched to" if self.preprocessing.stretched_size else "cropped to"
        return f"{self.name} (weights {self.digest[:8]}, {cut} {self.preprocessing.crop[1]} pixels{options})"

    @property
    def options(self) -> Record:
        """The arguments, the pooling and the precision, as far as they are set."""
        options = {
            "arguments": dict(sorted(self.arguments.items())),
            "pooling": self.pooling,
            "precision": self.precision,
        }
        return {name: value for name, value in options.items() if value}

    @property
    def oldest_format(self) -> int:
        """The oldest format in which a model or embeddings can record it. A reader of format 1 knows no options."""
        return 2 if self.options or self.widths or self.reads_text else 1

    @property
    def key(self) -> str:
        """A hash of all that decides the embeddings, which names the encoder's file in the cache."""
        return _short_hash([self.digest, self.preprocessing.model_dump(), *self.options.items()])

    def readouts(self) -> Readouts:
        """Return the intended pooling and the widths of the layers. Raise an `InputError` if no pooling is known."""
        if self.reads_text:  # Its own files say how it pools.
            return Readouts(None, ())
        plain = replace(self, pooling=None, widths=(), precision=None)

        def examined() -> Record:
            from fedgeom.models.backbones import examine

            folder = self.folder()
            try:
                return examine(plain, folder)._asdict()
            except InputError as error:
                raise _UnusableError(str(error)) from error

        found = _remembered(["readouts", plain.key], examined)
        return Readouts(found["pooling"], tuple(found["widths"]))

    def outdated(self) -> str | None:
        """Return a warning if this is the plain output of a network that is meant to be pooled otherwise."""
        with suppress(InputError):  # Its files are not needed as long as the cache has every image.
            if self.pooling is None and not self._offered_if_current():
                return (
                    f"The output of {self.name} is pooled as in fedgeom's first release, and not as its authors "
                    "intend. That matches what was stored with it. For better embeddings, fit from the images into a "
                    "new folder."
                )
        return None

    def with_layers(self) -> Encoder:
        """Return the encoder whose embeddings also have the inner layers, if those can be read."""
        readouts = None if self.widths else self._offered_if_current()
        return replace(self, widths=readouts.widths) if readouts else self

    def without_layers(self) -> Encoder:
        """Return the encoder whose embeddings are the pooled output alone."""
        return replace(self, widths=())

    def _offered_if_current(self) -> Readouts | None:
        """Return the network's readouts if this encoder has the intended pooling, and otherwise None."""
        try:
            readouts = self.readouts()
        except _UnusableError:
            return None
        return readouts if readouts.pooling == self.pooling else None

    @property
    def is_folder_here(self) -> bool:
        """Whether the encoder came from a folder, and that folder is on this machine."""
        return self.revision is None and Path(self.name).is_dir()

    def loaded_from(self, source: str | Path) -> Encoder:
        """Return the same encoder, to be loaded from a copy of its files at `source`."""
        return replace(self, source=str(source))

    def folder(self) -> Path:
        """Return the folder with the encoder's files, after checking that their digest is the recorded one."""
        source = self.source or (f"{self.name}@{self.revision}" if self.revision else self.name)
        if self.source is None and self.revision is None and not self.is_folder_here:
            raise InputError(f"The encoder's folder {source} is not here. Pass a copy of it as --encoder FOLDER.")
        folder, _ = locate(source)
        if digest_of(folder) != self.digest:
            raise InputError(
                f"The weights in {source} are not those of {self}, so the embeddings would not match. "
                "Pass a true copy as --encoder FOLDER."
            )
        return folder

    @property
    def has_text_side(self) -> bool:
        """Whether the checkpoint is a whole CLIP model, which can embed class names too."""
        return json.loads((self.folder() / "config.json").read_bytes()).get("model_type") == "clip"

    def text_folder(self) -> Path:
        """Return the encoder's folder, after downloading its tokenizer if need be."""
        return with_tokenizer(self.folder(), self.name, self.revision)


def _short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def _remembered(question: Any, answer: Callable[[], Record]) -> Record:
    """Keep an answer in the cache. Asking the libraries takes seconds, which a fully cached run should not spend."""
    memo = cache_folder() / "encoders" / f"{_short_hash(question)}.json"
    with suppress(OSError, InputError):
        return read_json(memo, _MEMO_FORMAT)
    record = answer()
    with suppress(OSError):
        write_json(memo, {"format": _MEMO_FORMAT, **record})
    return record
