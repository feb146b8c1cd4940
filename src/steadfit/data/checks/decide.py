"""Makes a table's reading: guesses the columns, reads them, and measures how to split.

`ignore` and `keep` have no say here, so that they move no row to another split.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit.data.checks.copies import Copies, sets_of_copies
from steadfit.data.checks.dependence import Sample
from steadfit.data.checks.groups import Groups, choose_group, is_case_code, with_measured_groups
from steadfit.data.checks.order import Order, given_order, measured_order, times_among
from steadfit.data.examples import TargetColumn
from steadfit.data.guess.columns import Guess, guess_columns, names_identifier
from steadfit.data.quick_model import as_outputs
from steadfit.data.read.tables.folder import Given
from steadfit.data.read.tables.inputs import Columns, default_inputs, read_column
from steadfit.data.read.tables.named import NamedColumns
from steadfit.data.read.tables.table import Table
from steadfit.schema.dataset import DatasetSettings
from steadfit.targets import join


class Decisions(NamedTuple):
    guesses: dict[str, Guess]
    default: Columns  # the inputs, before `ignore` and `keep`
    copies: Copies
    groups: Groups
    order: Order
    units: np.ndarray  # numbers each row's group, or else its set of copies


def decide(
    table: Table,
    named: NamedColumns,
    settings: DatasetSettings,
    target: TargetColumn,
    given: Given,
    places: np.ndarray | None,
) -> Decisions:
    """Guesses the columns, then measures copies, groups and order. `places` are the rows' values of `split.by`.

    Where a measurement changes a column's role, this starts over with the new role.
    """
    targets = target.learnt
    outputs, strata = as_outputs(targets), targets.strata()
    pool = np.flatnonzero(np.array(given or ["train"] * len(targets), object) == "train")
    guesses = guess_columns(table, named, outputs[pool], pool)
    default = default_inputs(table, named, guesses)
    frame = pd.DataFrame({name: values for name, (_, values) in default.items()}, range(len(targets)), copy=False)
    copies = sets_of_copies(table, frame, guesses, near_copies_too=bool(target.format))
    sample = Sample(frame[[name for name in frame if not guesses[name].format.text]], outputs, copies.together)

    groups = choose_group(table, guesses, named.group, settings.group is None, copies.content, copies.together, strata)
    groups = with_measured_groups(groups, table, guesses, copies, sample.take(pool))
    memorised = groups.memorised
    if memorised and is_case_code(memorised, table.cells[memorised.name], strata):
        again = decide(table, named._replace(group=memorised.name), settings, target, given, places)
        return again._replace(groups=replace(again.groups, memorised=memorised))
    if groups.threads is not None:
        copies = copies._replace(together=groups.threads)
    elif groups.names:  # rows that are equal by chance would chain all groups into one
        copies = copies._replace(together=copies.reported)
    units = pd.factorize(np.array(groups.names, object))[0] if groups.names else copies.together
    sample = replace(sample, units=join(copies.together, units))

    counters = [
        name
        for name, guess in guesses.items()
        if guess.role == "identifier" and guess.kind and name not in named.types and not names_identifier(name)
    ]
    if places is not None:
        order = given_order(sample, pool, places, named.by)
    elif settings.split.shuffle is True:
        order = Order(None, {"shuffle": True}, False, [])
    else:
        counts = pd.DataFrame({name: read_column(table, guesses[name], keep=False)[1] for name in counters})
        times = times_among(sample.frame.join(counts), guesses, targets)
        # Shops or sensors come again in later rows. People, threads and a group that was named stay together.
        keeps_groups = bool(groups.names and (named.group or groups.are_people(guesses) or not groups.column))
        order = measured_order(sample, times, targets, pool, settings.split, keeps_groups)
    by = order.split.get("by")
    if by in counters:  # it counts time, and so is an input
        return decide(table, named._replace(types=named.types | {str(by): "number"}), settings, target, given, places)

    groups = groups.under_splits(given, units, is_by_time=by is not None)
    return Decisions(guesses, default, copies, groups, order, units)
