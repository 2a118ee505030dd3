"""What a loader makes of data that differs between a checkpoint and a resume, or between ranks."""

import numpy as np
import pytest

import pipeline_cli
from pipeline_cli.adapters import jobs

FORWARDS, BACKWARDS = list(range(8)), list(reversed(range(8)))


def loader_of(values, seed=0, **options):
    return pipeline_cli.load({"seed": seed, "transforms": [{"batch": 4}]}, data={"x": values}).loader(**options)


def test_a_state_fits_equal_data_and_refuses_another_order(project):
    first, resumed = loader_of(FORWARDS), loader_of(list(FORWARDS))
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert [batch["x"].tolist() for batch in resumed] == [FORWARDS[4:]]
    with pytest.raises(ValueError, match="`data` had other values or another order"):
        loader_of(BACKWARDS).load_state_dict(first.state_dict())


def test_a_state_goes_by_some_rows_of_a_large_array(project, monkeypatch):
    monkeypatch.setattr("pipeline_cli.sources.objects.columns._LARGEST_COPIED_BYTES", 0)
    first, resumed = loader_of(np.eye(40)), loader_of(np.eye(40))
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    np.testing.assert_equal(np.concatenate([batch["x"] for batch in resumed]), np.eye(40)[4:])
    with pytest.raises(ValueError, match="another order"):
        loader_of(np.eye(40)[::-1]).load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("second", "warns"),
    [
        ([(FORWARDS, 0), (BACKWARDS, 0)], False),
        ([(FORWARDS, 0), (FORWARDS, 0), (BACKWARDS, 0)], False),
        ([(BACKWARDS, 0)], True),
        ([(FORWARDS, 1)], True),
        ([(FORWARDS[:6], 0)], True),
    ],
)
def test_a_rank_warns_of_other_records_and_waits_for_none(project, monkeypatch, caplog, second, warns):
    """The ranks run one after the other, in a group that has a real store and no connections."""
    import torch.testing._internal.distributed.fake_pg

    store = torch.distributed.HashStore()
    for rank, loads in enumerate([[(FORWARDS, 0), (BACKWARDS, 0)], second]):
        monkeypatch.setattr(jobs, "_shared_out", {})
        torch.distributed.init_process_group("fake", store=store, rank=rank, world_size=2)
        try:
            assert len(list(loader_of([rank] * 4, world_size=1))) == 1
            assert all(len(list(loader_of(values, seed))) == 2 for values, seed in loads)
        finally:
            torch.distributed.destroy_process_group()
    assert caplog.text.count("has other records in 'train'") == warns


def test_looking_for_a_dataset_tells_how_to_resume(project):
    with pytest.raises(AttributeError, match="register_for_checkpointing"):
        _ = loader_of(FORWARDS).dataset
