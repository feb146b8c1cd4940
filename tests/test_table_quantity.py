import numpy as np
import pandas as pd
import pytest
from image_samples import source_of
from test_table_audit import table_settings

from steadfit.sources.tables.source import examples_from_frame

RANDOM = np.random.default_rng(0)
TARGETS = {
    "ring counts": (RANDOM.gamma(9, 1.1, 4000).round().clip(1, 24), True),
    "equal classes": (RANDOM.integers(0, 26, 4000), False),
    "unequal classes": (RANDOM.choice(26, 4000, p=RANDOM.dirichlet(np.full(26, 2))), False),
    "five stars": (RANDOM.binomial(4, 0.7, 4000) + 1, False),
}


@pytest.mark.parametrize(("target", "noted"), TARGETS.values(), ids=TARGETS)
def test_many_numbered_classes_get_a_note_only_if_they_look_like_a_quantity(target, noted):
    frame = pd.DataFrame({"x": np.random.default_rng(1).normal(size=4000), "y": target.astype(int)})
    findings = examples_from_frame(frame, source_of(table_settings("frame", "y"))).findings
    assert ("quantity_as_classes" in {finding.kind for finding in findings}) == noted
