"""SNAD's classifier of frame sequences: a variational autoencoder of each frame, then a recurrent network."""

from functools import partial
from typing import Any

import numpy as np

from skysweep.models.neural import Layers, Weights, adam, initialize_layers, jax, jnp

FRAME_SIZE, PLANE_COUNT, LATENT_SIZE, MAX_SEQUENCE_LENGTH = 28, 2, 32, 64
_HIDDEN_SIZE, _BATCH_SIZE = 32, 64
_AUTOENCODER_STEPS, _SEQUENCE_STEPS = 2500, 600
# The encoder's two convolutions each have a 4 by 4 kernel and a stride of 2.
_ENCODER = [(16 * PLANE_COUNT, 12), (16 * 12, 24), (7 * 7 * 24, 2 * LATENT_SIZE)]
_DECODER = [(LATENT_SIZE, 256), (256, PLANE_COUNT * FRAME_SIZE**2)]
_RECURRENT = [
    (LATENT_SIZE, _HIDDEN_SIZE),
    (2 * _HIDDEN_SIZE, 2 * _HIDDEN_SIZE),
    (2 * _HIDDEN_SIZE, _HIDDEN_SIZE),
    (_HIDDEN_SIZE, 1),
]
# The standard deviation of a pixel, on the frames' asinh scale.
_PIXEL_NOISE = 0.3


def _extract_windows(values: jax.Array) -> jax.Array:
    side, padded = values.shape[1], jnp.pad(values, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return jnp.concatenate([padded[:, y : y + side : 2, x : x + side : 2] for y in range(4) for x in range(4)], axis=3)


def _apply_encoder(dense: Layers, frames: jax.Array) -> list[jax.Array]:
    """Return the mean and the log variance of each frame's latent code."""
    values = jnp.moveaxis(frames, 1, -1)
    for _ in range(2):
        values = jax.nn.leaky_relu(dense(_extract_windows(values)), 0.1)
    return jnp.split(dense(values.reshape(len(values), -1)), 2, axis=1)


def _compute_autoencoder_loss(weights: Weights, frames: jax.Array, noise: jax.Array) -> jax.Array:
    mean, log_variance = _apply_encoder(dense := Layers(weights), frames)
    decoded = dense(jax.nn.leaky_relu(dense(mean + noise * jnp.exp(log_variance / 2)), 0.1)).reshape(frames.shape)
    divergence = jnp.sum(mean**2 + jnp.exp(log_variance) - log_variance - 1)
    return (jnp.sum((decoded - frames) ** 2) / _PIXEL_NOISE**2 + divergence) / frames.size


def _compute_log_odds(weights: Weights, codes: jax.Array, present: jax.Array) -> jax.Array:
    """Run a gated recurrent unit over each object's codes. States are max-pooled, since one frame can be decisive."""
    first, gating, proposing, last = (
        partial(lambda index, values: values @ weights[index] + weights[index + 1], 2 * n) for n in range(4)
    )

    def update_state(state: jax.Array, frame: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        keep, reset = jnp.split(jax.nn.sigmoid(gating(jnp.hstack([frame[0], state]))), 2, axis=1)
        new_state = keep * state + (1 - keep) * jnp.tanh(proposing(jnp.hstack([frame[0], reset * state])))
        return new_state, jnp.where(frame[1][:, None], new_state, -1)

    inputs = jax.nn.relu(first(codes)).swapaxes(0, 1), present.T
    return 3 * last(jax.lax.scan(update_state, jnp.zeros((len(codes), _HIDDEN_SIZE)), inputs)[1].max(axis=0))[:, 0]


def _compute_sequence_loss(weights: Weights, codes: jax.Array, present: jax.Array, is_artefact: jax.Array) -> jax.Array:
    odds = _compute_log_odds(weights, codes, present)
    return jnp.mean(jax.nn.softplus(jnp.where(is_artefact, -odds, odds))) + 3e-4 * sum(
        jnp.sum(matrix**2) for matrix in weights[::2]
    )


@partial(jax.jit, static_argnums=0)
def _take_step(loss: Any, iteration: int, rate: float, state: Any, *batch: jax.Array) -> Any:
    _, update, get_weights = adam(rate)
    return update(iteration, jax.grad(loss)(get_weights(state), *batch), state)


def _train_network(
    loss: Any, shapes: list[tuple[int, int]], steps: int, rate: float, draw_batch: Any, rng: np.random.Generator
) -> Weights:
    start, _, get_weights = adam(rate)
    state = start(initialize_layers(shapes, rng))
    for iteration in range(steps):
        state = _take_step(loss, iteration, rate * (1 - iteration / steps), state, *draw_batch())
    return tuple(map(np.asarray, get_weights(state)))


def mirror_frames(frames: np.ndarray, mirror: int) -> np.ndarray:
    """Return one of the four mirror images. Rotation is excluded, since it would turn a bad column into a row."""
    return frames[..., :: 1 - 2 * (mirror % 2), :: 1 - 2 * (mirror // 2)]


def train_encoder(frames: np.ndarray, seed: int) -> Weights:
    """Train the autoencoder on unlabelled `frames`, and return the encoder's weights."""
    rng = np.random.default_rng(seed)

    def draw_batch() -> tuple[np.ndarray, np.ndarray]:
        sample = mirror_frames(frames[rng.integers(len(frames), size=_BATCH_SIZE)], int(rng.integers(4)))
        return sample, rng.standard_normal((_BATCH_SIZE, LATENT_SIZE), np.float32)

    return _train_network(_compute_autoencoder_loss, _ENCODER + _DECODER, _AUTOENCODER_STEPS, 2e-3, draw_batch, rng)[
        : 2 * len(_ENCODER)
    ]


_encode_batch = jax.jit(lambda weights, frames: _apply_encoder(Layers(weights), frames)[0])
_score_batch = jax.jit(_compute_log_odds)


def _map_padded_batches(function: Any, weights: Weights, *arrays: np.ndarray) -> np.ndarray:
    """Apply `function` to batches that are padded to one size, so that it is compiled once."""
    count, size = len(arrays[0]), 4 * _BATCH_SIZE
    batches = (np.arange(start, start + size).clip(max=count - 1) for start in range(0, count, size))
    return np.concatenate([function(weights, *(values[rows] for values in arrays)) for rows in batches])[:count]


def encode_frames(encoder: Weights, frames: np.ndarray) -> np.ndarray:
    return _map_padded_batches(_encode_batch, encoder, frames)


def train_sequences(codes: np.ndarray, present: np.ndarray, is_artefact: np.ndarray, seed: int) -> Weights:
    """Train the recurrent network. The axes of `codes` are mirror image, object, frame and latent variable."""
    rng = np.random.default_rng(seed)

    def draw_batch() -> tuple[np.ndarray, ...]:
        sample = rng.integers(len(is_artefact), size=_BATCH_SIZE)
        sample_codes = codes[rng.integers(len(codes), size=_BATCH_SIZE), sample]
        return (
            sample_codes + 0.15 * rng.standard_normal(sample_codes.shape, np.float32),
            present[sample],
            is_artefact[sample],
        )

    return _train_network(_compute_sequence_loss, _RECURRENT, _SEQUENCE_STEPS, 1e-2, draw_batch, rng)


def predict_probabilities(weights: Weights, codes: np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.asarray(jax.nn.sigmoid(_map_padded_batches(_score_batch, weights, codes, present)), float)
