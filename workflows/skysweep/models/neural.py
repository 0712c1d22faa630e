"""The layers and optimiser that the networks share. Importing this module needs the `neural` extra."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

# Several workers may share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
from jax.example_libraries.optimizers import adam

__all__ = ["Layers", "Weights", "adam", "initialize_layers", "jax", "jnp"]

# Each layer's matrix, and then its bias.
Weights = tuple[Any, ...]


def initialize_layers(shapes: Iterable[tuple[int, int]], rng: np.random.Generator) -> Weights:
    layers = ((rng.normal(0, shape[0] ** -0.5, shape).astype("f4"), np.zeros(shape[1], "f4")) for shape in shapes)
    return tuple(part for layer in layers for part in layer)


class Layers:
    """Each call applies the next layer."""

    def __init__(self, weights: Weights) -> None:
        self._parts = iter(weights)

    def __call__(self, values: jax.Array) -> jax.Array:
        return values @ next(self._parts) + next(self._parts)
