"""A task of any size, written as a user would write it."""

import itertools

import numpy as np

from arithjax.tasks import SequenceTask


class LongTask(SequenceTask):
    """The answer is the prompt backwards, cut or repeated to `answer_length` tokens.

    Attributes:
      shortest_prompt: if it is set, prompts have from this many tokens to `prompt_length`.
      constant_answer: if true, every token of every answer is 0.
    """

    name = "long_task"

    prompt_length: int = 256
    answer_length: int = 81
    vocabulary_size: int = 500
    shortest_prompt: int | None = None
    constant_answer: bool = False

    def vocabulary(self) -> range:
        return range(self.vocabulary_size)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        length = self.prompt_length
        if self.shortest_prompt is not None:
            length = int(rng.integers(self.shortest_prompt, self.prompt_length + 1))
        return rng.integers(self.vocabulary_size, size=length)

    def answer(self, prompt: tuple[str, ...]) -> list[str]:
        if self.constant_answer:
            return ["0"] * self.answer_length
        return list(itertools.islice(itertools.cycle(prompt[::-1]), self.answer_length))
