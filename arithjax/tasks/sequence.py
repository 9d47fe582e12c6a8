"""Tasks whose prompts and answers are any sequences of tokens."""

import collections
import contextlib
import functools
import hashlib
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arithjax.config.groups import DataConfig
from arithjax.errors import InputError
from arithjax.tasks import sequence_files
from arithjax.tasks.base import Features, Role, TokenTask
from arithjax.tasks.files import ProblemFile
from arithjax.tasks.sampling import Distribution, SampledPool, TaskSource, require_held_out
from arithjax.tasks.tokens import EOS, MARKS, PAD, Place, Problems, TokenSpec, Vocabulary

Prompt = tuple[str, ...]

MAX_VOCABULARY, MAX_LENGTH = 4096, 1024
# The sampler's first draws set the lengths, the test problems and the digest.
DRAWS = 2**15

_DRAWS_A_PROBLEM = 4
_TRIES = 200
# A sampler that misses this often in a row has nothing left to give.
_MOST_MISSES = 100_000


class SequenceTask(TokenTask):
    """A task on tokens. Subclass it with a `name`, `vocabulary`, `sample` and `answer`.

    A subclass is a frozen dataclass: its annotated fields become settings under `task.`. A
    problem's text is its tokens, with spaces between them.

    Example:
      >>> class Reversal(arithjax.SequenceTask):
      ...     name = "reversal"
      ...     length: int = 6
      ...     def vocabulary(self):
      ...         return ["a", "b", "c"]
      ...     def sample(self, rng):
      ...         return rng.choice(self.vocabulary(), self.length)
      ...     def answer(self, prompt):
      ...         return prompt[::-1]
      >>> Reversal(length=3).answer_text(("a", "b", "c"))
      'c b a'
    """

    unit = "token"

    def vocabulary(self) -> Iterable[Any]:
        """The tokens of prompts and answers: any strings without spaces."""
        raise InputError(f"The task {self.name!r} must define vocabulary().")

    def sample(self, rng: np.random.Generator) -> Iterable[Any]:
        """One prompt's tokens, drawn with `rng` alone. Lengths may vary."""
        raise InputError(f"The task {self.name!r} must define sample().")

    def answer(self, prompt: Prompt) -> Iterable[Any]:
        """The answer's tokens, or their text."""
        raise InputError(f"The task {self.name!r} must define answer().")

    def features(self, prompt: Prompt) -> Features:
        """Named facts about one problem."""
        return {}

    def slot_features(self, slot: int, prompt: Prompt) -> Features:
        """Named facts about one token of its answer, counted from 0."""
        return {}

    def baselines(self, prompt: Prompt) -> Mapping[str, Iterable[Any]]:
        """The answers of simple rules, to set a model's accuracy against."""
        return {}

    @functools.cached_property
    def token_spec(self) -> TokenSpec:
        prompts, answers = (set(map(len, x)) for x in (self._answers, self._answers.values()))
        if not min(prompts) or not max(answers) or max(prompts | answers) > MAX_LENGTH:
            raise InputError(
                f"Prompts and answers must have 1 to {MAX_LENGTH:,} tokens. Those of {self.name} "
                f"have {min(prompts):,} to {max(prompts):,}, and up to {max(answers):,}."
            )
        prompts_vary, answers_vary = len(prompts) > 1, len(answers) > 1
        marks = MARKS if prompts_vary or answers_vary else MARKS[1:]
        vocabulary, own = Vocabulary((*self._ids, *marks)), tuple(self._ids.values())
        in_prompt = (*own, vocabulary[PAD]) if prompts_vary else own
        in_answer = (*own, vocabulary[EOS], vocabulary[PAD]) if answers_vary else own
        return TokenSpec(
            vocabulary,
            (in_prompt,) * max(prompts),
            in_answer,
            max(answers) + answers_vary,
            hides_padding=prompts_vary,
        )

    @functools.cached_property
    def digest(self) -> str:
        facts = list(self._ids), self._answers, list(self._counts.values())
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def encode(self, problems: Sequence[Prompt]) -> Problems:
        spec, prompts = self.token_spec, [self._tokens(x, "A prompt") for x in problems]
        ids = {name: index for index, name in enumerate(spec.vocabulary.names)}
        answers = [self._answer_to(prompt) for prompt in prompts]
        for prompt, answer in zip(prompts, answers, strict=True):
            self._require_fit(prompt)
            self._require_fit(prompt, answer)

        def padded(rows: list[Prompt], length: int) -> NDArray[np.int32]:
            filled = [[ids[x] for x in (*row, *[PAD] * (length - len(row)))] for row in rows]
            return np.array(filled, np.int32).reshape(-1, length)

        ended = [(*answer, EOS) for answer in answers] if spec.answers_end else answers
        return Problems(padded(prompts, spec.prompt_length), padded(ended, spec.answer_length))

    def parse(self, problem: str | Iterable[Any]) -> Prompt:
        """The tokens of a prompt given as text or as a sequence, once checked."""
        prompt = self._tokens(problem, "The prompt")
        self._require_fit(prompt)
        self._require_fit(prompt, self._answer_to(prompt))
        return prompt

    def parse_all(self, problems: Any) -> list[Prompt]:
        # ("a", "b") is one problem, and ["a", "b"] are two.
        is_one = isinstance(problems, str)
        if isinstance(problems, tuple):
            is_one = bool(problems) and all(str(x) in self._ids for x in problems)
        return [self.parse(problem) for problem in ([problems] if is_one else problems)]

    def problem_text(self, problem: Prompt) -> str:
        return " ".join(problem)

    def answer_text(self, problem: Prompt) -> str:
        return " ".join(self._answer_to(problem))

    def read_answer(self, tokens: Sequence[int]) -> str | None:
        spec = self.token_spec
        words = [spec.vocabulary.names[token] for token in tokens]
        own = list(itertools.takewhile(self._ids.__contains__, words))
        ending = [EOS, *[PAD] * (len(words) - len(own) - 1)] if spec.answers_end else []
        return " ".join(own) if own + ending == words else None

    def read_file(self, file: ProblemFile) -> list[Prompt]:
        return sequence_files.read_file(self, file)

    def file_text(self, problems: Sequence[Prompt], suffix: str) -> str:
        return sequence_files.file_text(self, problems, suffix)

    def token_roles(self, problems: Problems) -> tuple[list[list[Role]], list[list[Role]]]:
        spec = self.token_spec
        prompt: list[Role] = [((-1, i), f"p{i}") for i in range(spec.prompt_length)]
        answer: list[Role] = [((1, i), f"s{i}") for i in range(spec.answer_length)]
        return [prompt] * problems.size, [answer] * problems.size

    def problem_pool(self) -> list[Prompt]:
        # Frequent problems are drawn first, and holding those out would leave training none.
        generator = random.Random(0)
        return sorted(self._counts, key=lambda _: generator.random())

    @property
    def pool_is_whole(self) -> bool:
        """The share of draws that came only once estimates that of those still missing."""
        return list(self._counts.values()).count(1) < DRAWS / 1000

    def source(self, data: DataConfig) -> TaskSource:
        pool, counts = self.problem_pool(), self._counts
        note = f" Those are from {DRAWS:,} draws of sample()."
        require_held_out(data, len(pool), self.name, note)
        held_out, needed = pool[: data.held_out], _DRAWS_A_PROBLEM * data.size + data.held_out
        if needed > DRAWS and not self.pool_is_whole:
            drawn = collections.Counter(itertools.islice(self._draws(0), needed))
            counts = {prompt: n for prompt, n in drawn.items() if self.is_own_problem(prompt)}
            note = f" Those are from {needed:,} draws of sample()."
        barred = set() if data.split == "independent" else set(held_out)
        candidates = [prompt for prompt in counts if prompt not in barred]
        weights = np.array([counts[prompt] for prompt in candidates], float)
        distribution = Distribution(weights, np.zeros(len(weights), np.int64))
        return SampledPool(self.encode(candidates), distribution, self.encode(held_out), data, note)

    def fresh_problems(self, seed: bytes, size: int, keep: Callable[[Prompt], bool]) -> Problems:
        draws = itertools.islice(self._draws(int.from_bytes(seed)), _MOST_MISSES + 100 * size)
        # The lengths were measured on the first draws, and a rare problem may not fit them.
        usable = (prompt for prompt in draws if keep(prompt) and self.is_own_problem(prompt))
        if len(problems := list(itertools.islice(usable, size))) < size:
            raise InputError(f"Nearly all that {self.name}.sample() draws is held out.")
        return self.encode(problems)

    def is_own_problem(self, problem: Prompt) -> bool:
        """Nobody knows all that a sampler can draw, so any problem that fits may be one."""
        with contextlib.suppress(InputError):
            return bool(self.parse(problem))
        return False

    def shares_problem(self, problem: Prompt, other: TokenTask) -> bool:
        return (
            isinstance(other, SequenceTask)
            and self.is_own_problem(problem)
            and self.answer_text(problem) == other.answer_text(problem)
        )

    def is_unit(self, answer: NDArray[np.int32]) -> NDArray[np.bool_]:
        return answer < len(self._ids)

    def counterfactuals(
        self, problem: Prompt, place: Place, generator: random.Random
    ) -> Iterator[Prompt]:
        """One token is replaced by what another problem of that length has there."""
        alike, slot = self._by_length.get(len(problem)), place.number
        answer = (*self._answer_to(problem), EOS)
        for _ in range(_TRIES if alike else 0):
            at = generator.randrange(len(problem))
            other = *problem[:at], generator.choice(alike or ())[at], *problem[at + 1 :]
            if self.is_own_problem(other):
                theirs = (*self._answer_to(other), EOS)
                if theirs[:slot] == answer[:slot] and theirs[slot] != answer[slot]:
                    yield other

    def baseline_scores(self, problem: Prompt) -> dict[str, bool]:
        answer = self._answer_to(problem)
        return {name: _words(x) == answer for name, x in self.baselines(problem).items()}

    def _read_prompt(self, tokens: list[int]) -> Prompt:
        names = self.token_spec.vocabulary.names
        return tuple(names[token] for token in tokens if names[token] != PAD)

    def _problem_features(self, problem: Prompt) -> Features:
        return self.features(problem)

    def _place_features(self, problem: Prompt, place: Place) -> tuple[Features, str]:
        answer, slot = self._answer_to(problem), place.number
        if slot >= len(answer):
            return {}, EOS if slot == len(answer) else PAD
        return self.slot_features(slot, problem), answer[slot]

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        names = list(map(str, self.vocabulary()))
        for name, count in collections.Counter(names).items():
            if count > 1 or name.split() != [name] or name in MARKS:
                raise InputError(
                    f"{self.name}.vocabulary() has {name!r}. Tokens must differ, hold no space, "
                    f"and be none of {', '.join(MARKS)}."
                )
        if not 0 < len(names) <= MAX_VOCABULARY:
            raise InputError(f"{self.name}.vocabulary() must have 1 to {MAX_VOCABULARY:,} tokens.")
        return {name: index for index, name in enumerate(names)}

    def _draws(self, seed: int) -> Iterator[Prompt]:
        rng = np.random.default_rng(seed)
        while True:
            prompt = self._tokens(self.sample(rng), f"{self.name}.sample()")
            if len(prompt) > MAX_LENGTH:
                raise InputError(f"{self.name}.sample() gave over {MAX_LENGTH:,} tokens.")
            yield prompt

    @functools.cached_property
    def _counts(self) -> dict[Prompt, int]:
        counts = collections.Counter(itertools.islice(self._draws(0), DRAWS))
        if any(prompt not in counts for prompt in itertools.islice(self._draws(0), _TRIES)):
            raise InputError(f"{self.name}.sample() must draw with the rng that it is given alone.")
        return counts

    @functools.cached_property
    def _answers(self) -> dict[Prompt, Prompt]:
        where = f"{self.name}.answer()"
        return {prompt: self._tokens(self.answer(prompt), where) for prompt in self._counts}

    @functools.cached_property
    def _by_length(self) -> dict[int, list[Prompt]]:
        return {n: list(x) for n, x in itertools.groupby(sorted(self._counts, key=len), len)}

    def _answer_to(self, prompt: Prompt) -> Prompt:
        if prompt in self._answers:
            return self._answers[prompt]
        try:
            answer = self.answer(prompt)
        except Exception as error:
            raise InputError(
                f"{self.name} has no answer for {_shown(prompt)} ({error!r})."
            ) from error
        return self._tokens(answer, f"{self.name}.answer()")

    def _tokens(self, given: Any, where: str) -> Prompt:
        words = _words(given)
        for word in set(words) - self._ids.keys():
            raise InputError(
                f"{where} has the token {word[:40]!r}, in {_shown(words)}. The vocabulary of "
                f"{self.name} is {_shown(tuple(self._ids))}; write spaces between tokens."
            )
        return words

    def _require_fit(self, prompt: Prompt, answer: Prompt | None = None) -> None:
        spec = self.token_spec
        part, length, most, varies = "has", len(prompt), spec.prompt_length, spec.hides_padding
        if answer is not None:
            part, length, varies = "has an answer of", len(answer), spec.answers_end
            most = spec.answer_length - varies
        if length > most or (length < most and not varies) or not prompt:
            raise InputError(
                f"{_shown(prompt)} {part} {length:,} tokens, and this model takes "
                f"{'up to' if varies else 'exactly'} {most:,}, as {self.name}.sample() draws them."
            )


def _words(given: Any) -> Prompt:
    """Text, a sequence of tokens, or one token."""
    if isinstance(given, np.ndarray):
        given = given.tolist()
    if isinstance(given, str):
        return tuple(given.split())
    return tuple(map(str, given)) if isinstance(given, Iterable) else (str(given),)


def _shown(words: Prompt) -> str:
    text = " ".join(words)
    return repr(text if len(text) <= 80 else f"{text[:80]}...")
