"""The reasons for an answer, in a sentence and ready for the macro `reasons` in `templates/answers.html`.

A push is how far a column or a word moved the answer.
"""

from typing import Any, NamedTuple

import numpy as np

from steadfit.explain.pushes import Word
from steadfit.explain.reasons import Reasons
from steadfit.metrics.interface import significant
from steadfit.report import pictures
from steadfit.report.wording import threshold_percent
from steadfit.targets import JOIN
from steadfit.tasks.interface import Task

ON_CARD, IN_SENTENCE = 5, 4  # pushes
SLIGHT = 0.05  # a push below this share of the largest is not mentioned
MARKED = 0.25  # a word is marked in its text if its push is above this share of the largest in its direction
TEXT = 600  # characters that are shown

Stretches = list[tuple[str, float]]  # a text in parts, each with its push as a share of the largest, or with 0


class Why(NamedTuple):
    name: str
    label: str | None  # the true answer, if it is known
    answer: str  # what is explained
    predicted: str | None  # the answer that was given, if that is another
    typical: str | None  # the probability or number that a typical row gets
    pushes: list[tuple[str, str, float]]  # a fact, its push, and that as a share of the largest
    texts: dict[str, Stretches]  # by column
    picture: str | None


def why(name: str, reasons: Reasons, task: Task, predicted: Any, label: str | None = None) -> Why:
    largest = max(map(abs, reasons.pushes.values()), default=0) or 1
    top = [] if _is_one_text(reasons) else _top(reasons.pushes, ON_CARD)
    pushes = [(reasons.facts[column], _push(push, task), push / largest) for column, push in top]
    rest = sum(reasons.pushes.values()) - sum(push for _, push in top)
    if top and abs(rest) > 0.005 * largest:
        pushes.append(("the other columns", _push(rest, task), float(np.clip(rest / largest, -1, 1))))
    picture = None
    if reasons.pixels is not None and reasons.heat is not None:
        picture = pictures.example_picture(pictures.heated(reasons.pixels, reasons.heat))
    return Why(
        name,
        label=None if label is None else _listed(label),
        answer=answer_text(reasons, task),
        predicted=_listed(predicted)
        if task.gives_probabilities and predicted != task.classes[reasons.output]
        else None,
        typical=_value(reasons.typical, task) if top and reasons.typical is not None else None,
        pushes=pushes,
        texts={
            column: marked(text, [word for word in reasons.words if word.column == column])
            for column, text in reasons.texts.items()
            if text
        },
        picture=picture,
    )


def answer_text(reasons: Reasons, task: Task) -> str:
    value = _value(reasons.value, task)
    if reasons.threshold is not None:
        side = "above" if reasons.value > reasons.threshold else "below"
        value += f", {side} the threshold of {threshold_percent(reasons.threshold)}"
    return f"{task.classes[reasons.output]} ({value})" if task.gives_probabilities else value


def sentence(reasons: Reasons, task: Task) -> str:
    """Returns the main reasons for the answer, and any weighty one against it."""
    by_fact = {} if _is_one_text(reasons) else {reasons.facts[name]: push for name, push in reasons.pushes.items()}
    # A word that occurs twice keeps its larger push, which comes later in this order.
    by_word = {f'"{word.word}"': word.push for word in sorted(reasons.words, key=lambda word: abs(word.push))}
    facts = [(f"{fact} ({_push(push, task)})", push) for fact, push in _top(by_fact, IN_SENTENCE)]
    words = _top(by_word, IN_SENTENCE)
    up, down = ("For", "Against") if task.gives_probabilities else ("Higher", "Lower")
    lists = {
        up: [fact for fact, push in facts if push > 0],
        down: [fact for fact, push in facts if push < 0],
        f"Words {up.lower()}": [word for word, push in words if push > 0],
        f"Words {down.lower()}": [word for word, push in words if push < 0],
    }
    return " ".join(f"{lead}: {', '.join(items)}." for lead, items in lists.items() if items)


def _is_one_text(reasons: Reasons) -> bool:
    """Whether the only input is a text. Its push as a column then says nothing that its words do not."""
    return len(reasons.pushes) == len(reasons.texts) == 1


def _top(pushes: dict[str, float], count: int) -> list[tuple[str, float]]:
    """Returns the strongest pushes. If those all point one way, the last gives way to the strongest against them."""
    ranked = sorted(pushes.items(), key=lambda item: -abs(item[1]))
    ranked = [(name, push) for name, push in ranked if abs(push) > SLIGHT * abs(ranked[0][1])]
    against = [(name, push) for name, push in ranked if push * ranked[0][1] < 0]
    return ranked[:count] if not against or against[0] in ranked[:count] else [*ranked[: count - 1], against[0]]


def _listed(labels: str) -> str:
    return labels.replace(JOIN, f"{JOIN} ") or "no label"


def _value(value: float, task: Task) -> str:
    return f"{100 * value:.1f}%" if task.gives_probabilities else significant(value)


def _push(push: float, task: Task) -> str:
    return f"{100 * push:+.1f} points" if task.gives_probabilities else significant(push, 3, "+")


def marked(text: str, words: list[Word]) -> Stretches:
    """Cuts a text into its weighty words and the stretches between. A long one is shown around its weightiest word."""
    strongest = {sign: max((sign * word.push for word in words), default=0) for sign in (1, -1)}
    largest = max(words, key=lambda word: abs(word.push), default=None)
    place = first = max(0, min((largest.start if largest else 0) - TEXT // 2, len(text) - TEXT))
    end = first + TEXT
    stretches = [("…" if first else "", 0.0)]
    for word in words:
        least = max(MARKED * strongest[1 if word.push > 0 else -1], SLIGHT * max(strongest.values()))
        if largest and first <= word.start < end and abs(word.push) > least:
            stretches += [(text[place : word.start], 0), (word.word[:TEXT], word.push / abs(largest.push))]
            place = word.start + len(word.word)
    return [*stretches, (text[place:end] + ("…" if len(text) > end else ""), 0)]
