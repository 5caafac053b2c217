"""Runs the bookdim command with a stub encoder, and prints each step's start time."""
# ruff: noqa: E402

import os
import time

from bookdim_pipeline.core.thread_waiting import use_passive_waiting

use_passive_waiting()  # as the command does, before NumPy is loaded

import numpy as np

from bookdim_pipeline.cli.main import main
from bookdim_pipeline.core import progress
from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.embedding import encoder_selection
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.embedding.vector_cache import hash_texts

OFFSET = float(os.environ.get("STAND_IN_OFFSET", 1))  # another value changes every vector


class HashEncoder:
    """A stub encoder that derives pseudorandom 384-dimensional vectors from text hashes."""

    parts = np.random.default_rng(0).standard_normal((3, 4096, 384), np.float32)

    def encode(self, texts):
        keys = hash_texts(texts)
        vectors = sum(
            part[(keys >> np.uint64(12 * n)) % np.uint64(4096)] for n, part in enumerate(self.parts)
        )
        return Encoded(normalize_rows(vectors + OFFSET), np.zeros(len(texts), bool))


class StepTimeListener:
    started = set()

    def advance(self, task, done, total, detail):
        if task not in self.started:
            self.started.add(task)
            print("started", task, time.time(), flush=True)
            print("cpu", task, time.process_time(), flush=True)

    def warn(self, message):
        pass


encoder_selection.load_encoder = lambda spec, device: HashEncoder()
with progress.add_listener(StepTimeListener()):
    try:
        main()
    finally:
        print("cpu", "end", time.process_time())
