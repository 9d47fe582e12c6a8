"""Tasks whose prompts and answers are any sequences of tokens."""

import collections
import functools
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from arithjax.config.groups import DataConfig
from arithjax.errors import InputError
from arithjax.tasks.base import Features, Likelihood, Role, TokenTask, roles_by_index
from arithjax.tasks.files import ProblemFile
from arithjax.tasks.sampling import Distribution, SampledPool, TaskSource, require_held_out
from arithjax.tasks.sequences import drawing, reading
from arithjax.tasks.sequences.interning import Interner
from arithjax.tasks.spelling import Words, as_rows, shown, words_of
from arithjax.tasks.tokens import (
    EOS,
    MARKS,
    MAX_LENGTH,
    MAX_VOCABULARY,
    PAD,
    RESERVED,
    Place,
    Problems,
    TokenSpec,
    Vocabulary,
)

Prompt = Words

# The sampler's first draws set the lengths, the test problems and the digest.
DRAWS = 2**15

_DRAWS_A_PROBLEM = 4
_TRIES = 200
_ENCODED_AT_ONCE = 256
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

    def scratchpad(self, prompt: Prompt) -> Iterable[Any]:
        """Tokens before the answer, or their text. They are trained on, and not graded."""
        raise InputError(f"task.use_scratchpad needs {self.name} to define scratchpad().")

    def draw(self, key: PRNGKeyArray) -> tuple[Array, ...]:
        """In place of `sample`, for problems of one length: a prompt, its answer and any
        scratchpad, as indices into `vocabulary`, in `jax.numpy`. It runs on the device."""
        raise NotImplementedError

    def features(self, prompt: Prompt) -> Features:
        """Named facts about one problem."""
        return {}

    def slot_features(self, slot: int, prompt: Prompt) -> Features:
        """Named facts about one token of its answer, counted from 0."""
        return {}

    def baselines(self, prompt: Prompt) -> Mapping[str, Iterable[Any]]:
        """The answers of simple rules, to set a model's accuracy against."""
        return {}

    def answer_if(self, value: Any, slot: int, prompt: Prompt) -> Iterable[Any]:
        """The answer if the feature `variable` had that value: at `slot`, if it is a slot's."""
        raise InputError(f"The task {self.name!r} names a variable, and must define answer_if().")

    @functools.cached_property
    def plain_spec(self) -> TokenSpec:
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

    def encode_plain(self, problems: Sequence[Prompt]) -> Problems:
        prompts = [self._tokens(x, "A prompt") for x in problems]
        for prompt in prompts:
            self._require_fit(prompt)
        answers = list(map(self._answer_to, prompts))
        for prompt, answer in zip(prompts, answers, strict=True):
            self._require_fit(prompt, answer)
        return self._spelled(prompts, answers)

    def _scratchpad_words(self, problem: Prompt) -> Words:
        return self._tokens(self.scratchpad(problem), f"{self.name}.scratchpad()")

    def parse(self, problem: str | Iterable[Any]) -> Prompt:
        """The tokens of a prompt given as text or as a sequence, once checked."""
        prompt = self._tokens(problem, "The prompt")
        self._require_fit(prompt)
        self._require_fit(prompt, self._answer_to(prompt))
        return prompt

    def is_one_problem(self, given: Any) -> bool:
        # ("a", "b") is one problem, and ["a", "b"] are two.
        if isinstance(given, tuple):
            return bool(given) and all(str(x) in self._ids for x in given)
        return isinstance(given, str)

    def problem_text(self, problem: Prompt) -> str:
        return " ".join(problem)

    def answer_text(self, problem: Prompt) -> str:
        return " ".join(self._answer_to(problem))

    def read_file(self, file: ProblemFile) -> list[Prompt]:
        return reading.read_file(self, file)

    def file_text(self, problems: Sequence[Prompt], suffix: str) -> str:
        return reading.file_text(self, problems, suffix)

    def plain_roles(self, problems: Problems) -> tuple[list[list[Role]], list[list[Role]]]:
        return roles_by_index(self.token_spec, problems.size)

    def problem_pool(self) -> list[Prompt]:
        # Frequent problems are drawn first, and holding those out would leave training none.
        generator = random.Random(0)
        return sorted(self._counts, key=lambda _: generator.random())

    @functools.cached_property
    def pool_is_whole(self) -> bool:
        """The share of draws that came only once estimates that of those still missing."""
        return list(self._counts.values()).count(1) < DRAWS / 1000

    @property
    def problem_count(self) -> int:
        return len(self._counts)

    def source(self, data: DataConfig) -> TaskSource:
        pool, counts, drawn = self.problem_pool(), self._counts, DRAWS
        require_held_out(data, len(pool), self.name, self._note(drawn))
        held_out, needed = pool[: data.held_out], _DRAWS_A_PROBLEM * data.size + data.held_out
        if needed > DRAWS and not self.pool_is_whole:
            counts, drawn = collections.Counter(self._first_prompts(needed)), needed
            counts = {prompt: n for prompt, n in counts.items() if self.is_own_problem(prompt)}
        barred = set() if data.split == "independent" else set(held_out)
        candidates = [prompt for prompt in counts if prompt not in barred]
        weights = np.array([counts[prompt] for prompt in candidates], float)
        distribution = Distribution(weights, np.zeros(len(weights), np.int64))
        tested = self.encode(held_out)
        encoded = self._encoded_compactly(candidates)
        pooled = SampledPool(encoded, distribution, tested, data, self._note(drawn))
        if not self._is_drawn or not super().can_stream(data):
            return pooled
        return drawing.DeviceSource(self, pooled, sealed=bool(barred))

    def can_stream(self, data: DataConfig) -> bool:
        return not self._is_drawn and super().can_stream(data)

    def fresh_problems(self, seed: bytes, size: int, keep: Callable[[Prompt], bool]) -> Problems:
        rng, prompts, answers = np.random.default_rng(int.from_bytes(seed)), [], []
        of_prompts, of_answers, where = self._by_length, self._lengths[1], f"{self.name}.answer()"
        for _ in range(_MOST_MISSES + 100 * size):
            # The lengths were measured on the first draws, and a rare problem may not fit them.
            if len(prompt := self._sampled(rng)) in of_prompts and keep(prompt):
                answer = self._tokens(self.answer(prompt), where)
                if len(answer) in of_answers and self.has_room_for_scratchpad(prompt):
                    prompts.append(prompt)
                    answers.append(answer)
            if len(prompts) == size:
                return self.with_scratchpads(self._spelled(prompts, answers), prompts)
        raise InputError(f"Nearly all that {self.name}.sample() draws is held out.")

    def is_own_problem(self, problem: Prompt) -> bool:
        """Nobody knows all that a sampler can draw, so any problem of its lengths may be one."""
        return len(problem) in self._by_length and self.can_spell(problem)

    def claim(self, problem: Prompt) -> tuple[Likelihood, float]:
        breadth = math.log(self.problem_count)
        if problem in self._counts:
            return Likelihood.SURE, breadth
        is_possible = not self.pool_is_whole and self.is_own_problem(problem)
        return Likelihood.POSSIBLE if is_possible else Likelihood.NEVER, breadth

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

    def plain_tokens_if(self, value: Any, problem: Prompt, place: Place) -> np.ndarray | None:
        given = self.answer_if(value, place.number, problem)
        answer = self._tokens(given, f"{self.name}.answer_if()")
        fits = len(answer) in self._lengths[1]
        return self._spelled([problem], [answer]).answer[0] if fits else None

    def baseline_scores(self, problem: Prompt) -> dict[str, bool]:
        answer = self._answer_to(problem)
        return {name: words_of(x) == answer for name, x in self.baselines(problem).items()}

    def _read_prompt(self, tokens: list[int]) -> Prompt:
        names = self.token_spec.vocabulary.names
        return tuple(names[token] for token in tokens if names[token] != PAD)

    def _read_answer(self, tokens: Sequence[int]) -> str | None:
        spec = self.plain_spec
        words = [spec.vocabulary.names[token] for token in tokens]
        own = list(itertools.takewhile(self._ids.__contains__, words))
        ending = [EOS, *[PAD] * (len(words) - len(own) - 1)] if spec.answers_end else []
        return " ".join(own) if own + ending == words else None

    def _digested(self) -> Any:
        return list(self._ids), self._answers, list(self._counts.values())

    def _shares(self, problem: Prompt, other: TokenTask) -> bool:
        return (
            isinstance(other, SequenceTask)
            and self.can_spell(problem)
            and self.answer_text(problem) == other.answer_text(problem)
        )

    def problem_features(self, problem: Prompt) -> Features:
        return self.features(problem)

    def place_features(self, problem: Prompt, place: Place) -> tuple[Features, str]:
        answer, slot = self._answer_to(problem), place.number
        if slot >= len(answer):
            return {}, EOS if slot == len(answer) else PAD
        return self.slot_features(slot, problem), answer[slot]

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        names = list(map(str, self.vocabulary()))
        for name, count in collections.Counter(names).items():
            if count > 1 or name.split() != [name] or name in RESERVED:
                raise InputError(
                    f"{self.name}.vocabulary() has {name!r}. Tokens must differ, hold no space, "
                    f"and be none of {', '.join(RESERVED)}."
                )
        if not 0 < len(names) <= MAX_VOCABULARY:
            raise InputError(f"{self.name}.vocabulary() must have 1 to {MAX_VOCABULARY:,} tokens.")
        return {name: index for index, name in enumerate(names)}

    @functools.cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self._ids)

    @property
    def _is_drawn(self) -> bool:
        """Whether its prompts come from `draw`, which a subclass's `sample` overrules."""
        defined = ({"draw", "sample"} & vars(cls).keys() for cls in type(self).__mro__)
        return type(self).draw is not SequenceTask.draw and "draw" in next(filter(None, defined))

    def _note(self, draws: int) -> str:
        return f" Those are from {draws:,} draws of {'draw' if self._is_drawn else 'sample'}()."

    def _sampled(self, rng: np.random.Generator) -> Prompt:
        prompt = self._interned(self.sample(rng), "A prompt from sample()")
        if len(prompt) > MAX_LENGTH:
            raise InputError(f"{self.name}.sample() gave over {MAX_LENGTH:,} tokens.")
        return prompt

    def _first_prompts(self, count: int) -> list[Prompt]:
        if self._is_drawn:
            return drawing.first_prompts(self, tuple(self._ids), count)
        rng = np.random.default_rng(0)
        return [self._sampled(rng) for _ in range(count)]

    @functools.cached_property
    def _counts(self) -> dict[Prompt, int]:
        prompts = self._first_prompts(DRAWS)
        if not self._is_drawn and prompts[:_TRIES] != self._first_prompts(_TRIES):
            raise InputError(f"{self.name}.sample() must draw with the rng that it is given alone.")
        return collections.Counter(prompts)

    @functools.cached_property
    def _answers(self) -> dict[Prompt, Prompt]:
        where = f"{self.name}.answer()"
        return {prompt: self._interned(self.answer(prompt), where) for prompt in self._counts}

    @functools.cached_property
    def _by_length(self) -> dict[int, list[Prompt]]:
        return {n: list(x) for n, x in itertools.groupby(sorted(self._counts, key=len), len)}

    def _answer_to(self, prompt: Prompt) -> Prompt:
        if prompt in self._answers:
            return self._answers[prompt]
        try:
            answer = self.answer(prompt)
        except Exception as error:
            raise InputError(f"{self.name} has no answer for {shown(prompt)} ({error}).") from error
        return self._tokens(answer, f"{self.name}.answer()")

    def _tokens(self, given: Any, where: str) -> Prompt:
        if type(given) is tuple and self._known.issuperset(given):
            return given
        if self._known.issuperset(words := words_of(given)):
            return words
        word = next(word for word in words if word not in self._known)
        raise InputError(
            f"{where} has the token {word[:40]!r}, in {shown(words)}. The vocabulary of "
            f"{self.name} is {shown(tuple(self._ids))}; write spaces between tokens."
        )

    def _interned(self, given: Any, where: str) -> Prompt:
        """Reads tokens as `_tokens` does, for keeping: they share the vocabulary's strings."""
        if isinstance(given, Iterator):
            given = list(given)
        words = self._interner.words(given)
        return self._tokens(given, where) if words is None else words

    @functools.cached_property
    def _interner(self) -> Interner:
        return Interner(self._ids)

    def _encoded_compactly(self, prompts: Sequence[Prompt]) -> Problems:
        """Encodes a pool in the smallest type of integer, since programs hold copies of it."""
        dtype = np.min_scalar_type(len(self.token_spec.vocabulary))
        chunks = []
        for start in range(0, max(len(prompts), 1), _ENCODED_AT_ONCE):
            encoded = self.encode(prompts[start : start + _ENCODED_AT_ONCE])
            chunks.append([part.astype(dtype) for part in encoded])
        return Problems(*map(np.concatenate, zip(*chunks, strict=True)))

    def _spelled(self, prompts: Sequence[Prompt], answers: Sequence[Words]) -> Problems:
        spec, ids = self.plain_spec, self.plain_spec.vocabulary.ids
        ended = [(*answer, EOS) for answer in answers] if spec.answers_end else answers
        return Problems(
            as_rows(prompts, ids, spec.prompt_length), as_rows(ended, ids, spec.answer_length)
        )

    @functools.cached_property
    def _lengths(self) -> tuple[range, range]:
        """Those that a prompt, and an answer, may have."""
        spec = self.plain_spec
        prompt, answer = spec.prompt_length, spec.answer_length - spec.answers_end
        return (
            range(1 if spec.hides_padding else prompt, prompt + 1),
            range(0 if spec.answers_end else answer, answer + 1),
        )

    def _require_fit(self, prompt: Prompt, answer: Prompt | None = None) -> None:
        allowed = self._lengths[answer is not None]
        verb, length = ("has", len(prompt)) if answer is None else ("has an answer of", len(answer))
        if length not in allowed:
            raise InputError(
                f"{shown(prompt)} {verb} {length:,} tokens, and this model takes "
                f"{'up to' if len(allowed) > 1 else 'exactly'} {allowed[-1]:,}, as {self.name} "
                "draws them."
            )
