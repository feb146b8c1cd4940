"""The reasons for an answer, in a sentence and ready for the macro `reasons` in `templates/answers.html`."""

from typing import Any, NamedTuple

import numpy as np

from steadfit.explain.reasons import Reasons
from steadfit.metrics.interface import significant
from steadfit.report import pictures
from steadfit.targets import JOIN
from steadfit.tasks.interface import Task

REASONS, IN_SENTENCE = 5, 3
SLIGHT = 0.05  # of the largest push, below which one is not worth a word
MARKED = 0.25  # the same for a word in a text
TEXT = 600  # characters that are shown


class Why(NamedTuple):
    name: str
    label: str | None  # the true answer, if it is known
    answer: str  # what is explained
    predicted: str | None  # the answer that was given, if that is another
    typical: str | None  # the same for a typical row
    pushes: list[tuple[str, str, float]]  # a fact, its push, and that as a share of the largest
    texts: dict[str, list[tuple[str, float]]]  # by column: the text's stretches, each with such a share
    picture: str | None


def why(name: str, own: Reasons, task: Task, predicted: Any, label: str | None = None) -> Why:
    largest = max(map(abs, own.pushes.values()), default=0) or 1
    top = _top(own.pushes, REASONS) if len(own.pushes) > len(own.texts) or len(own.texts) > 1 else []
    pushes = [(own.facts[column], _push(push, task), push / largest) for column, push in top]
    if top and abs(rest := sum(own.pushes.values()) - sum(push for _, push in top)) > 0.005 * largest:
        pushes.append(("the other columns", _push(rest, task), float(np.clip(rest / largest, -1, 1))))
    return Why(
        name,
        None if label is None else _listed(label),
        answer_text(own, task),
        _listed(predicted) if task.gives_probabilities and predicted != task.classes[own.output] else None,
        _value(own.typical, task) if top and own.typical is not None else None,
        pushes,
        {column: _marked(own, column) for column, text in own.texts.items() if text},
        None
        if own.pixels is None or own.heat is None
        else pictures.example_picture(pictures.heated(own.pixels, own.heat)),
    )


def _listed(labels: str) -> str:
    return labels.replace(JOIN, f"{JOIN} ") or "no label"


def answer_text(own: Reasons, task: Task) -> str:
    return (
        f"{task.classes[own.output]} ({_value(own.value, task)})"
        if task.gives_probabilities
        else _value(own.value, task)
    )


def sentence(own: Reasons, task: Task) -> str:
    """The main reasons for the answer, and any weighty one against it."""
    by_column = {
        own.facts[name]: push for name, push in own.pushes.items() if name not in own.texts or len(own.pushes) > 1
    }
    words = {f'"{word.word}"': word.push for word in sorted(own.words, key=lambda word: abs(word.push))}
    parts = []
    for pushes, figure, kind in ((by_column, True, ""), (words, False, "Words ")):
        top = _top(pushes, IN_SENTENCE + 1)
        for sign, lead in (
            (1, "For" if task.gives_probabilities else "Higher"),
            (-1, "Against" if task.gives_probabilities else "Lower"),
        ):
            said = [f"{fact} ({_push(push, task)})" if figure else fact for fact, push in top if sign * push > 0]
            parts += [f"{(kind + lead).capitalize()}: {', '.join(said)}."] * bool(said)
    return " ".join(parts)


def _top(pushes: dict[str, float], count: int) -> list[tuple[str, float]]:
    ranked = sorted(pushes.items(), key=lambda own: -abs(own[1]))[:count]
    return [own for own in ranked if abs(own[1]) > SLIGHT * abs(ranked[0][1])]


def _value(value: float, task: Task) -> str:
    return f"{100 * value:.1f}%" if task.gives_probabilities else significant(value)


def _push(push: float, task: Task) -> str:
    return f"{100 * push:+.1f} points" if task.gives_probabilities else significant(push, 3, "+")


def _marked(own: Reasons, column: str) -> list[tuple[str, float]]:
    """Of a long text, the stretch around its weightiest word."""
    words, text = [word for word in own.words if word.column == column], own.texts[column]
    largest = max(words, key=lambda word: abs(word.push), default=None)
    first = max(0, min((largest.start if largest else 0) - TEXT // 2, len(text) - TEXT))
    stretches, place = [("…" * bool(first), 0.0)], first
    for word in words:
        if largest and first <= word.start < first + TEXT and abs(word.push) > MARKED * abs(largest.push):
            stretches += [(text[place : word.start], 0), (word.word[:TEXT], word.push / abs(largest.push))]
            place = word.start + len(word.word)
    return [*stretches, (text[place : first + TEXT] + "…" * (len(text) > first + TEXT), 0)]
