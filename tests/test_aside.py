"""The second process that makes the calls to MLflow."""

import os
import signal
import sys

import psutil
import pytest

from steadfit.errors import SettingError
from steadfit.tracking.aside import aside, mlflow_aside

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks it")]


@aside
def process(fails=False):
    if fails:
        raise SettingError("is wrong.", "epochs")
    return os.getpid()


def test_it_outlasts_a_stop_passes_errors_on_and_ends_with_the_stage():
    with mlflow_aside(saves_model=False):
        other = process()
        assert other != os.getpid()
        for number in (signal.SIGINT, signal.SIGTERM):
            os.kill(other, number)
        with pytest.raises(SettingError, match=r"params\.yaml: epochs is wrong"):
            process(fails=True)
        assert process() == other
    assert not psutil.pid_exists(other)
    assert process() == os.getpid()


def test_if_it_is_killed_the_stage_makes_the_calls_itself():
    with mlflow_aside(saves_model=False):
        os.kill(process(), signal.SIGKILL)
        assert process() == process() == os.getpid()
