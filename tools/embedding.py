"""An embedding model that runs on this machine's CPU. It comes with the extra `model`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from blake3 import blake3

from eventstore import Embedder, EventStoreError, InvalidInputError
from eventstore.backends.files import refusals
from eventstore.extras import needing

__all__ = ["local_embedder"]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_NETWORKS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
_MOST_TOKENS = 256


def local_embedder(model: str | os.PathLike[str] = DEFAULT_MODEL) -> Embedder:
    """Load a sentence model in ONNX form, from a folder or by its name on Hugging Face, which is asked only once.

    The embedder is named after a hash of the model's files, so the same files share their vectors wherever they lie.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    with needing("model", "The local model"):
        import numpy as np
        import onnxruntime
        import tokenizers

    network, vocabulary = _in_folder(Path(model)) if os.path.isdir(model) else _from_hub(os.fspath(model))
    with refusals(f"read the model {model}"):
        weights, words = network.read_bytes(), vocabulary.read_bytes()
    try:
        tokenizer = tokenizers.Tokenizer.from_str(words.decode()).compile()
        session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no other base.
        raise InvalidInputError(f"The model {model} cannot be loaded: {error}") from error
    truncation = tokenizers.Truncation(max_length=_MOST_TOKENS)

    def embed_one(text: str) -> Any:
        """A quantised model scales by all that is in a batch, so in company a text's vector would vary."""
        ids = np.array([tokenizer.encode(text, padding=None, truncation=truncation).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[0][0]
        return output.mean(axis=0) if output.ndim == 2 else output

    return Embedder(f"onnx:{blake3(weights).update(words).hexdigest(8)}", lambda texts: list(map(embed_one, texts)))


def _in_folder(folder: Path) -> tuple[Path, Path]:
    network = next((folder / name for name in _NETWORKS if (folder / name).is_file()), None)
    if network is None or not (folder / _TOKENIZER).is_file():
        raise InvalidInputError(f"A model's folder needs {_TOKENIZER} and one of {', '.join(_NETWORKS)}: {folder}.")
    return network, folder / _TOKENIZER


def _from_hub(name: str) -> tuple[Path, Path]:
    """What was downloaded is not brought up to date, since another model would rank the past differently."""
    with needing("model", "The local model"):
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    def fetch(files: tuple[str, ...]) -> Path:
        for file in files:
            if isinstance(cached := try_to_load_from_cache(name, file), str):
                return Path(cached)
        for file in files:
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(hf_hub_download(name, file))
        raise InvalidInputError(f"The model {name} on Hugging Face has no {' or '.join(files)}.")

    if os.path.isabs(name) or name.startswith((".", "~")):
        raise InvalidInputError(f"There is no folder {name} that could hold a model.")
    try:
        return fetch(_NETWORKS), fetch((_TOKENIZER,))
    except (OSError, errors.HFValidationError) as error:
        raise EventStoreError(f"{name} is no folder, and Hugging Face did not give it: {error}") from error
