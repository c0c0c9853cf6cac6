"""A text embedding model that runs on the local CPU. It needs the extra `model`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from blake3 import blake3

from eventstore import Embedder, EventStoreError, InvalidInputError
from eventstore.util.extras import require_extra
from eventstore.util.fs import translate_os_errors

__all__ = ["local_embedder"]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_REVISIONS = {DEFAULT_MODEL: "751bff37182d3f1213fa05d7196b954e230abad9"}
_ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_TOKENIZER_FILE = "tokenizer.json"
_MAX_TOKENS = 256


def local_embedder(model: str | os.PathLike[str] = DEFAULT_MODEL) -> Embedder:
    """Load an ONNX sentence embedding model from a folder, or by its name on Hugging Face, downloading it once.

    The embedder is named after a hash of the model's files, so identical files share cached vectors wherever they are.
    The default model's revision is pinned. Pin another's as `NAME@REVISION`.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this when it is imported.
    with require_extra("model", "The local model"):
        import numpy as np
        import onnxruntime
        import tokenizers

    onnx_path, tokenizer_path = (
        _files_in_folder(Path(model)) if os.path.isdir(model) else _files_from_hub(os.fspath(model))
    )
    with translate_os_errors(f"read the model {model}"):
        weights, tokenizer_json = onnx_path.read_bytes(), tokenizer_path.read_bytes()
    try:
        tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json.decode()).compile()
        session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no other base.
        raise InvalidInputError(f"The model {model} cannot be loaded: {error}") from error
    truncation = tokenizers.Truncation(max_length=_MAX_TOKENS)

    def embed_one(text: str) -> Any:
        """Embed one text. Texts are not batched, since a quantised model's output depends on the rest of the batch."""
        ids = np.array([tokenizer.encode(text, padding=None, truncation=truncation).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[0][0]
        return output.mean(axis=0) if output.ndim == 2 else output

    return Embedder(
        f"onnx:{blake3(weights).update(tokenizer_json).hexdigest(8)}", lambda texts: list(map(embed_one, texts))
    )


def _files_in_folder(folder: Path) -> tuple[Path, Path]:
    """Return the paths of the ONNX file and the tokenizer in a folder."""
    onnx_path = next((folder / name for name in _ONNX_FILES if (folder / name).is_file()), None)
    if onnx_path is None or not (folder / _TOKENIZER_FILE).is_file():
        raise InvalidInputError(
            f"A model's folder needs {_TOKENIZER_FILE} and one of {', '.join(_ONNX_FILES)}: {folder}."
        )
    return onnx_path, folder / _TOKENIZER_FILE


def _files_from_hub(model: str) -> tuple[Path, Path]:
    """Return the paths of the ONNX file and the tokenizer, downloading them if they are not cached.

    Cached files are never updated, since a changed model would rank past searches differently.
    """
    with require_extra("model", "The local model"):
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    name, _, named_revision = model.partition("@")
    revision = named_revision or _REVISIONS.get(name)

    def fetch(files: tuple[str, ...]) -> Path:
        for file in files:
            if isinstance(cached := try_to_load_from_cache(name, file, revision=revision), str):
                return Path(cached)
        for file in files:
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(hf_hub_download(name, file, revision=revision))
        raise InvalidInputError(f"The model {name} on Hugging Face has no {' or '.join(files)}.")

    if os.path.isabs(name) or name.startswith((".", "~")):
        raise InvalidInputError(f"There is no folder {model} to load a model from.")
    try:
        return fetch(_ONNX_FILES), fetch((_TOKENIZER_FILE,))
    except EventStoreError:
        raise
    except Exception as error:  # The hub's client passes on its HTTP library's errors, which share no other base.
        raise EventStoreError(
            f"{model} is not a folder, and downloading it from Hugging Face failed: {error}"
        ) from error
