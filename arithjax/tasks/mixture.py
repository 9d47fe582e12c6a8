"""Several tasks over one vocabulary, in shares that may follow the step."""

import functools
import hashlib
import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from arithjax.config.components import chosen_settings
from arithjax.config.groups import DataConfig
from arithjax.errors import InputError, unknown
from arithjax.tasks import spelling
from arithjax.tasks.base import Features, Role, TokenTask, roles_by_index
from arithjax.tasks.curriculum import Curriculum
from arithjax.tasks.files import ProblemFile
from arithjax.tasks.sequences import reading
from arithjax.tasks.tokens import MAX_VOCABULARY, RESERVED, Place, Problem, Problems, TokenSpec

MAX_PARTS = 32
# The feature and the grouping that name a problem's part.
PART = "part"


class Mixed(NamedTuple):
    """A mixture's problem: its part's name, and the problem in that part's terms."""

    part: str
    problem: Problem


class Mixture(TokenTask):
    """A mixture of tasks, or a curriculum. Subclass it with a `name` and `parts`.

    Tokens of the same name are the same token, and nothing but its prompt tells the model which
    part a problem is from. Where that leaves it open, write the problem as "PART: problem".

    Example:
      >>> class Both(arithjax.Mixture):
      ...     name = "both"
      ...     def parts(self):
      ...         tasks = arithjax.tasks
      ...         return {"plus": tasks.Addition(digits=2), "minus": tasks.Subtraction(digits=2)}
      ...     def weights(self, step):
      ...         return {"plus": 1.0, "minus": step >= 500}
      >>> Both().parse("15-27")
      Mixed(part='minus', problem=(15, 27))
    """

    unit = "token"
    accuracy_by = (PART,)

    def parts(self) -> Mapping[str, TokenTask]:
        """By name, its tasks."""
        raise InputError(f"The mixture {self.name!r} must define parts().")

    def weights(self, step: Array) -> Mapping[str, Any]:
        """In `jax.numpy`, each part's relative chance for the batch of `step`, which counts from
        0. A part whose weight is always 0 is only tested."""
        return dict.fromkeys(self.members, 1.0)

    @functools.cached_property
    def members(self) -> dict[str, TokenTask]:
        """`parts`, once checked."""
        given = self.parts()
        if not isinstance(given, Mapping) or not 0 < len(given) <= MAX_PARTS:
            raise InputError(f"{self.name}.parts() must give a dict of 1 to {MAX_PARTS} tasks.")
        members = {name: x() if isinstance(x, type) else x for name, x in given.items()}
        for name, part in members.items():
            if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name) or name == "all":
                raise InputError(
                    f"{self.name} has a part named {name!r}. Use letters, digits, '_', '.' and "
                    "'-', and not 'all'."
                )
            if not isinstance(part, TokenTask) or isinstance(part, Mixture):
                raise InputError(f"The part {name!r} must be a Task or a SequenceTask.")
        return members

    @functools.cached_property
    def curriculum(self) -> Curriculum:
        return Curriculum(self.name, tuple(self.members), self.weights)

    @functools.cached_property
    def token_spec(self) -> TokenSpec:
        if self.use_scratchpad:
            raise InputError(f"{self.name} is a mixture: set use_scratchpad on its parts.")
        spec = spelling.union([part.token_spec for part in self.members.values()])
        if len(set(spec.vocabulary.names) - set(RESERVED)) > MAX_VOCABULARY:
            raise InputError(f"The parts of {self.name} have over {MAX_VOCABULARY:,} tokens.")
        return spec

    @functools.cached_property
    def digest(self) -> str:
        facts = [(name, x.digest, chosen_settings(x)) for name, x in self.members.items()]
        return hashlib.sha256(repr((facts, list(self.curriculum.first_steps))).encode()).hexdigest()

    def part(self, name: str) -> TokenTask:
        if name not in self.members:
            raise unknown(PART, name, self.members)
        return self.members[name]

    def part_indices(self, problems: Problems) -> NDArray[np.intp]:
        """Which of `members` each problem is from."""
        return np.array([list(self.members).index(x.part) for x in self.decode(problems)], int)

    def from_part(self, name: str, problems: Problems) -> Problems:
        """That part's tokens as the mixture's, on the host or a device."""
        return spelling.respelled(problems, self.members[name].token_spec, self.token_spec)

    def prompts_of_part(self, name: str, problems: Problems) -> dict[int, Problem]:
        """By row, those whose prompts that part spells too."""
        part, own = self.members[name], self.members[name].token_spec
        token = self.token_spec.vocabulary
        prompt, rest = np.split(np.asarray(problems.prompt), [own.prompt_length], axis=1)
        prompt = spelling.translated(prompt, token, own.vocabulary)
        fits = [np.isin(*pair) for pair in zip(prompt.T, own.prompt_choices, strict=True)]
        rows = np.flatnonzero(np.all(fits, axis=0) & token.is_padding(rest).all(axis=1))
        read = zip(rows.tolist(), part.decode(Problems(prompt[rows], None)), strict=True)
        found = {row: problem for row, problem in read if part.can_spell(problem)}
        same = (part.encode(list(found.values())).prompt == prompt[list(found)]).all(axis=1)
        return dict(itertools.compress(found.items(), same))

    def respellings(self, problems: Problems) -> tuple[list[int], Problems]:
        """These problems, and then each as any other part has it; and the row of each."""
        others = [
            (row, other)
            for row, own in enumerate(self.decode(problems))
            for other in self.counterparts(own, self)
            if other != own
        ]
        tokens = zip(problems, self.encode([other for _, other in others]), strict=True)
        rows = [*range(problems.size), *(row for row, _ in others)]
        return rows, Problems(*map(np.concatenate, tokens))

    def encode(self, problems: Sequence[Mixed]) -> Problems:
        spec = self.token_spec
        lengths = spec.prompt_length, spec.answer_length
        tokens = Problems(*(np.empty((len(problems), n), np.int32) for n in lengths))
        for name, rows, own in self._by_part(problems):
            tokens.prompt[rows], tokens.answer[rows] = self.from_part(name, own)
        return tokens

    def decode(self, problems: Problems) -> list[Any]:
        """Where two parts have one prompt, the answer tells them apart."""
        if np.ndim(problems.prompt) == 3:
            return super().decode(problems)
        claims: list[list[tuple[bool, Mixed]]] = [[] for _ in range(problems.size)]
        for name, part in self.members.items():
            found = self.prompts_of_part(name, problems)
            answers = self.from_part(name, part.encode(list(found.values()))).answer
            differs = (answers != np.asarray(problems.answer)[list(found)]).any(axis=1)
            for (row, problem), other in zip(found.items(), differs.tolist(), strict=True):
                claims[row].append((other, Mixed(name, problem)))
        if not all(claims):
            raise InputError(f"No part of {self.name} has the prompt in row {claims.index([])}.")
        return [
            (own[0] if len(own) == 1 else min(own, key=lambda x: (x[0], self._rank(x[1]))))[1]
            for own in claims
        ]

    def parse(self, problem: Any) -> Mixed:
        if isinstance(problem, str):
            name, colon, rest = problem.strip().partition(":")
            problem = Mixed(name, rest) if colon and name in self.members else problem
        if isinstance(problem, Mixed):
            return Mixed(problem.part, self.part(problem.part).parse(problem.problem))
        found, causes = [], []
        for name, part in self.members.items():
            try:
                found.append(Mixed(name, part.parse(problem)))
            except InputError as error:
                causes.append(f"{name}: {error}")
        if not found:
            raise InputError(f"No part of {self.name} takes {problem!r}. {' '.join(causes)}")
        own = [x for x in found if self.is_own_problem(x)] or found
        if len(own) > 1 and len({row.tobytes() for row in np.hstack(self.encode(own))}) > 1:
            raise InputError(
                f"The parts {' and '.join(x.part for x in own)} spell or answer {problem!r} "
                f"differently. Name one, as in {self.problem_text(own[0])!r}."
            )
        return min(own, key=self._rank)

    def parse_all(self, problems: Any) -> list[Mixed]:
        is_one = isinstance(problems, Mixed) or any(
            part.is_one_problem(problems) for part in self.members.values()
        )
        return [self.parse(problem) for problem in ([problems] if is_one else problems)]

    def problem_text(self, problem: Mixed) -> str:
        return f"{problem.part}: {self.members[problem.part].problem_text(problem.problem)}"

    def answer_text(self, problem: Mixed) -> str:
        return self.members[problem.part].answer_text(problem.problem)

    def read_answers(self, problems: Problems, decoded: NDArray) -> NDArray[np.str_]:
        texts, indices = np.empty(decoded.shape[:-1], object), self.part_indices(problems)
        for index, part in enumerate(self.members.values()):
            chosen = decoded[..., indices == index, :]
            plain = spelling.plain_answers(chosen, self.token_spec, part.plain_spec)
            texts[..., indices == index] = part.read_plain(plain)
        return texts.astype(str)

    def read_file(self, file: ProblemFile) -> list[Problem]:
        return reading.read_file(self, file)

    def file_text(self, problems: Sequence[Problem], suffix: str) -> str:
        return reading.file_text(self, problems, suffix)

    def plain_roles(self, problems: Problems) -> tuple[list[list[Role]], list[list[Role]]]:
        return roles_by_index(self.token_spec, problems.size)

    def problem_pool(self) -> list[Problem]:
        pools = (
            [Mixed(name, x) for x in part.problem_pool()] for name, part in self.members.items()
        )
        return [x for turn in itertools.zip_longest(*pools) for x in turn if x]

    def can_stream(self, data: DataConfig) -> bool:
        return any(part.can_stream(data) for part in self.members.values())

    def split_sizes(self, train_fraction: float) -> dict[str, int]:
        raise InputError("A mixture takes data.size and data.held_out, which are each part's.")

    def is_own_problem(self, problem: Mixed) -> bool:
        return self.members[problem.part].is_own_problem(problem.problem)

    def in_own_terms(self, problem: Mixed) -> tuple[TokenTask, Problem]:
        return self.members[problem.part], problem.problem

    def counterparts(self, problem: Problem, other: TokenTask) -> list[Problem]:
        shared = ((name, x.counterparts(problem, other)) for name, x in self.members.items())
        return [Mixed(name, one) for name, found in shared for one in found]

    def graded_slots(self, place: Place, problems: Problems) -> NDArray[np.int64]:
        if place.kind == "slot":
            return super().graded_slots(place, problems)
        slots = np.empty(problems.size, np.int64)
        for name, rows, own in self._by_part(self.decode(problems)):
            slots[rows] = self.members[name].graded_slots(place, own)
        return slots

    def counterfactuals(
        self, problem: Mixed, place: Place, generator: random.Random
    ) -> Iterator[Mixed]:
        part, own = self.in_own_terms(problem)
        is_past = place.kind == "slot" and place.number >= part.plain_spec.answer_length
        others = () if is_past else part.counterfactuals(own, place, generator)
        return (Mixed(problem.part, other) for other in others)

    def baseline_scores(self, problem: Mixed) -> dict[str, bool]:
        return self.members[problem.part].baseline_scores(problem.problem)

    def problem_features(self, problem: Mixed) -> Features:
        own = dict(self.members[problem.part].problem_features(problem.problem))
        renamed = {f"task.{name}" if name == PART else name: x for name, x in own.items()}
        return {PART: problem.part} | renamed

    def place_features(self, problem: Mixed, place: Place) -> tuple[Features, str]:
        """What stands there is a token's name, whatever the part."""
        tokens, (part, own) = self.encode([problem]), self.in_own_terms(problem)
        slot = place.number if place.kind == "slot" else self.graded_slots(place, tokens)[0]
        graded = self.token_spec.graded(tokens.answer)[0]
        value = self.token_spec.vocabulary.names[graded[slot]] if slot >= 0 else "0"
        is_past = place.kind == "slot" and slot >= part.plain_spec.answer_length
        return {} if is_past else part.place_features(own, place)[0], value

    def _by_part(self, problems: Sequence[Mixed]) -> Iterator[tuple[str, list[int], Problems]]:
        """Each part's rows, and its own tokens of them."""
        for name, part in self.members.items():
            if rows := [row for row, (own, _) in enumerate(problems) if own == name]:
                yield name, rows, part.encode([problems[row][1] for row in rows])

    def _rank(self, claim: Mixed) -> tuple[Any, ...]:
        """Between equal claims a hash decides, so that each part keeps a test set."""
        by_lot = hashlib.sha256(repr(tuple(claim)).encode()).digest()
        return *self.members[claim.part].claim(claim.problem), by_lot
