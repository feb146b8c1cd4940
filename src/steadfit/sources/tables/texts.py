"""Columns of text: which they are, which rows they make copies, and whether one gives the target away."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from steadfit.inputs.heads import NgramHead
from steadfit.inputs.table.encoding import MAX_CATEGORIES
from steadfit.inputs.table.leakage import MIN_ROWS, balanced_sample
from steadfit.inputs.table.text import name_words
from steadfit.inputs.text.copies import plain, similar_pairs
from steadfit.inputs.units import linked
from steadfit.sources.tables.people import ADDRESSES, THINGS

TEXT_WORDS = {"comment", "note", "remark", "description", "text", "review", "message", "feedback", "body", "content"}
TEXT_WORDS |= {"question", "sentence", "tweet", "summary", "abstract", "complaint", "headline"}
PRODUCTS = {"product", "model", "item", "title", "job", "article", "book", "film", "movie", "dish", "course"}
FEW_ANSWERS = 20  # different ones. If they recur, they were chosen from a list.
LONGEST_NAME, LONGEST_ADDRESS = 6, 30  # in words, on average
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"  # about two make a word
# A capital and later two words without. With no capitals, only a language's small words tell it from an address.
SENTENCE = r"\p{Lu}.* \p{Ll}{2,} \p{Ll}{3,}| (?:the|my|is|was|not|to|and|with|about|for) "
STOCK_PHRASE = 0.05  # of the rows. A text that more of them share, such as "no comment", is no copy.
SAMPLE = 2000
GIVEN_AWAY = 0.95  # in balanced accuracy, or of the variance


def kind_of_text(header: str, values: pd.Series, counts: np.ndarray) -> Literal["", "free", "short"]:
    """`values` are a column's different filled cells, and none of them names a person."""
    words, different, many = (
        {word.removesuffix("s") for word in name_words(header)},
        len(values) / counts.sum(),
        len(values),
    )
    values, counts = values.iloc[:: many // SAMPLE + 1], counts[:: many // SAMPLE + 1]
    lengths = values.str.count(r"\s+") + 1 + values.str.count(UNSPACED) // 2
    length, is_wordy = np.average(lengths, weights=counts), values.str.contains(r"\pL{2}\S*\s.*\pL{2}").mean() >= 0.3
    if {"addres", "street", *ADDRESSES} & words or values.str.fullmatch(r"(?s)[\[{].*[\]}]").mean() > 0.9:
        return ""
    if many <= FEW_ANSWERS and (counts > 1).mean() > 0.75:
        return ""
    if length >= 3 and words & TEXT_WORDS:
        return "free"
    if different > 0.5 and (lengths == 1).mean() > 0.9:  # links, files and codes
        return ""
    # Addresses that no pattern knows still have a number each, and hardly repeat. "Order 12 is late" is a sentence.
    are_numbered, are_sentences = values.str.contains(r"\d").mean() > 0.9, values.str.contains(SENTENCE).mean() > 0.5
    if are_numbered and different > 0.5 and length < LONGEST_ADDRESS and not (are_sentences or words & PRODUCTS):
        return ""
    # Names have a capital to each word. So has a headline, but that is longer than one name, and no list of several.
    capitals, joins = (values.str.count(own).sum() / lengths.sum() for own in (r"(?:^|\s)[\p{Lu}\d]", r"[,;&\n]| and "))
    are_names = capitals > 0.7 and different > 0.5 and (length < LONGEST_NAME or joins > 0.15)
    if not words & (THINGS | PRODUCTS) and ("name" in words or are_names):
        return ""
    if length >= 3 and different > 0.5 and many >= 10 and (is_wordy or values.str.contains(UNSPACED).any()):
        return "free"
    return "short" if is_wordy and many > MAX_CATEGORIES else ""


def text_copies(texts: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """By the column with the longest texts: equal numbers for equal ones, and for nearly equal ones."""
    cells = max((own for _, own in texts.items()), key=lambda own: own.str.len().sum())
    codes, different = pd.factorize(np.array([*map(plain, cells.tolist())], object))

    def without_stock_phrases(sets: np.ndarray) -> np.ndarray:
        is_stock = np.bincount(sets)[sets] > max(20, STOCK_PHRASE * len(sets))
        return pd.factorize(np.where(is_stock | (cells == ""), -1 - np.arange(len(sets)), sets))[0]

    return without_stock_phrases(codes), without_stock_phrases(linked(len(different), similar_pairs(different))[codes])


def text_leakage(values: pd.Series, y: np.ndarray, units: np.ndarray) -> float | None:
    """How well the words alone predict the target, if that is suspiciously well. Pass the training rows only."""
    is_number = y.dtype.kind == "f"
    rows = np.arange(len(y)) if is_number else balanced_sample(y)
    if len(rows := rows[:: len(rows) // SAMPLE + 1]) < 4 * MIN_ROWS:
        return None
    texts, y = values.to_numpy(object)[rows], y[rows] if is_number else pd.factorize(y[rows])[0]
    targets = y[:, None] if is_number else np.eye(y.max() + 1)[y]
    targets = ((targets - targets.mean(0)) / (targets.std() or 1)).astype(np.float32)
    answers = NgramHead.fit(texts, targets, pd.factorize(units[rows])[0])[1][:, : targets.shape[1]]
    if is_number:
        numbers = (re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", text)) for text in texts)
        stated = np.mean(
            [any(round(float(n[:20])) == round(abs(own)) for n in found) for found, own in zip(numbers, y, strict=True)]
        )
        score = max(1 - np.square(answers - targets).mean(), stated * (len(np.unique(y.round())) > 10))
    else:
        score = np.mean(np.bincount(y, answers.argmax(1) == y) / np.bincount(y))
    return float(score) if score >= GIVEN_AWAY else None
