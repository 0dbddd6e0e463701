"""Turning text into unit vectors, with models that are already on this machine."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from maple.index.download import ONNX_FILES, ONNX_REPOSITORY
from maple.libraries import MOST_THREADS

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vectors = NDArray[np.float32]

# What sentence-transformers uses for this model; its tokenizer.json says 128.
_MOST_TOKENS = 256


class NotDownloaded(Exception):
    """The model's files are not all on this machine."""


class Embedder(Protocol):
    # Differs whenever the vectors may.
    identity: str

    def documents(self, texts: Sequence[str]) -> Vectors: ...

    def query(self, text: str) -> Vectors: ...


class OnnxEmbedder:
    """all-MiniLM-L6-v2 through ONNX Runtime, from the Hugging Face cache."""

    def __init__(self) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from huggingface_hub import try_to_load_from_cache

        onnxruntime.disable_telemetry_events()
        vocabulary, weights = (try_to_load_from_cache(ONNX_REPOSITORY, name) for name in ONNX_FILES)
        if not isinstance(vocabulary, str) or not isinstance(weights, str):
            raise NotDownloaded
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(os.cpu_count() or 1, MOST_THREADS)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            weights, options, providers=["CPUExecutionProvider"]
        )
        self._tokenizer = _load_tokenizer(vocabulary)
        self.identity = f"{ONNX_REPOSITORY}@{Path(vocabulary).parent.name}"

    def documents(self, texts: Sequence[str]) -> Vectors:
        import numpy as np

        # One at a time: on a CPU, padding costs more than batching saves.
        return np.stack([self.query(text) for text in texts])

    def query(self, text: str) -> Vectors:
        import numpy as np

        ids = np.array([self._tokenizer.encode_batch([text])[0].ids], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        pooled = self._session.run(None, inputs)[0][0].mean(axis=0)
        return np.asarray(pooled / np.linalg.norm(pooled), dtype=np.float32)


def _load_tokenizer(path: str) -> Any:
    import tokenizers

    tokenizer: Any = tokenizers.Tokenizer.from_file(path)
    if hasattr(tokenizer, "compile"):  # tokenizers 1.x
        tokenizer.truncation = tokenizers.Truncation(_MOST_TOKENS)
        tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.enable_truncation(max_length=_MOST_TOKENS)
    tokenizer.no_padding()
    return tokenizer


class SentenceEmbedder:
    """Any sentence-transformers model, by name or folder."""

    def __init__(self, name: str) -> None:
        from sentence_transformers import SentenceTransformer

        path = os.path.expanduser(name)
        try:
            self._model = SentenceTransformer(path, device="cpu", local_files_only=True)
        except Exception as error:  # Which error depends on which file is the first one missing.
            if os.path.isabs(path) or os.path.exists(path):
                raise
            raise NotDownloaded from error
        # A name or folder can come to hold other weights, which a sample vector gives away.
        self.identity = f"{name}@{self.query('identity')[:8].round(3).tolist()}"

    def documents(self, texts: Sequence[str]) -> Vectors:
        return self._encode(self._model.encode_document, list(texts))

    def query(self, text: str) -> Vectors:
        return self._encode(self._model.encode_query, text)

    @staticmethod
    def _encode(encode: Any, texts: str | list[str]) -> Vectors:
        vectors: Vectors = encode(texts, normalize_embeddings=True, show_progress_bar=False)
        return vectors.astype("float32")
