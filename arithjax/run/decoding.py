"""From the options of `Run.decode` to a program's arguments, and from its rows to answers."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import NDArray

from arithjax.config.fields import bounded
from arithjax.decoders import Decoder
from arithjax.decoders.rule import rule_for
from arithjax.errors import InputError
from arithjax.models.layout import Layout
from arithjax.objectives import Decoded
from arithjax.objectives.decoding import NO_LIMIT, Decoding
from arithjax.run.queries import Batch
from arithjax.tasks.base import TokenTask
from arithjax.tasks.tokens import Problems

# Of all seeds' samples together. Each takes 12 bytes.
MOST_SAMPLED_TOKENS = 500_000_000


@dataclasses.dataclass(frozen=True)
class Options:
    temperature: float = bounded(0.0, 0, 1_000_000)
    samples: int | None = bounded(None, 1, 1_000_000)
    max_passes: int | None = bounded(None, 0, NO_LIMIT)


def decoding_for(decoder: Decoder | None, layout: Layout, options: Options) -> Decoding:
    limit = np.int32(NO_LIMIT if options.max_passes is None else options.max_passes)
    temperature = np.float32(options.temperature)
    if decoder is None:
        # Greedy decoding is most of what is asked for, and compiles sooner without the draws.
        return Decoding(None, temperature or None, max_passes=limit)
    sizes = layout.spec.prompt_length, layout.spec.answer_length, layout.vocab_size
    return Decoding(rule_for(decoder, *sizes), temperature, max_passes=limit)


def sampled(
    decode: Callable[[Batch], Decoded], batch: Batch, samples: int | None, seeds: int
) -> Decoded:
    """Each sample is a row of the batch, so that one problem's many take few calls."""
    if samples is None:
        return decode(batch._replace(sample=np.zeros((1, 1), np.int32)))
    problems, length = batch.answer.shape[1:]
    if (tokens := seeds * problems * samples * length) > MOST_SAMPLED_TOKENS:
        raise InputError(
            f"That many samples come to {tokens:,} tokens, and one call takes at most "
            f"{MOST_SAMPLED_TOKENS:,}. Give fewer problems at a time."
        )
    repeated = jax.tree.map(lambda x: x if x.shape[1] == 1 else x.repeat(samples, axis=1), batch)
    indices = np.tile(np.arange(samples, dtype=np.int32), (1, problems))
    rows = decode(repeated._replace(sample=indices))
    return Decoded(*(x.reshape(seeds, problems, samples, length) for x in rows))


def as_text(task: TokenTask, problems: Problems, answers: NDArray) -> NDArray[np.str_]:
    """`answers` are (seed, problem, position), perhaps with samples before the positions."""
    spec, by_sample = task.token_spec, np.moveaxis(answers, 1, -2)
    if problems.size == 1:
        texts = task.read_answers(problems.take(0), by_sample)
    else:
        texts = np.stack([task.read_answers(problems.take(i), x) for i, x in enumerate(by_sample)])
    texts = np.moveaxis(texts, -1, 1)
    if not spec.pads_per_unused_slot:
        return texts
    length = (~spec.vocabulary.is_padding(answers)).sum(axis=-1)
    extent = spec.answer_extent(problems.prompt)
    return np.where(length == np.expand_dims(extent, tuple(range(2, length.ndim))), texts, "?")
