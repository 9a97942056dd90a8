from pathlib import Path

import numpy as np
from jobs import CFG, DATA, make_job

from pydarknet.formats.data import read_data
from pydarknet.training.loop import train
from pydarknet.training.run import open_run
from pydarknet.training.state import find_state, read_state


def test_a_column_that_the_callback_adds_is_saved_with_its_iteration(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_job()
    losses = []

    def callback(report):
        losses.append(report.step.loss)
        if report.step.iteration % 6 == 0:
            run.history.record(mAP=report.step.iteration / 100)

    with open_run(read_data(DATA), Path(CFG), seed=1) as run:
        final = train(run, callback)
    columns = read_state(find_state(final)).history.columns()
    assert columns["loss"].tolist() == losses
    np.testing.assert_array_equal(columns["mAP"], [*[np.nan] * 5, 0.06, *[np.nan] * 5, 0.12])
