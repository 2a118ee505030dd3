"""Where a loader's rank comes from, and what Lightning's checkpoints make of its place."""

import sys
import types

import pytest
from harness import HOLD_OUT, numbers

WHOLE = [[0, 1, 2, 3], [4, 5, 6, 7]]
SECOND_HALVES = [[2, 3], [6, 7]]


def values(loader):
    return [batch["x"].tolist() for batch in loader]


@pytest.fixture
def second_of_two(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")


def test_train_takes_its_rank_from_the_job_and_says_so_once(project, second_of_two, caplog):
    loader = project.load(numbers(8), {"batch": 4}).loader()
    assert len(loader) == 2 and values(loader) == values(loader) == SECOND_HALVES
    assert caplog.text.count("rank 1 of 2, by RANK and WORLD_SIZE") == 1


def test_arguments_win_and_held_out_splits_stay_whole(project, second_of_two):
    pipeline = project.load(numbers(8), {"batch": 4})
    assert values(pipeline.loader(world_size=1)) == WHOLE
    assert values(pipeline.loader(rank=0, world_size=4)) == [[0], [4]]
    with pytest.raises(ValueError, match="give `rank` too"):
        pipeline.loader(world_size=4)
    pipeline = project.load(numbers(16), {"batch": 4}, split=HOLD_OUT)
    [whole] = values(pipeline.loader("validation"))
    assert len(whole) == 4 and values(pipeline.loader("validation", world_size=2)) == [whole[2:]]


def test_a_spec_that_shards_is_not_shared_out_again(project, second_of_two):
    shard = {"shard": {"count": 2, "index": 1}}
    assert values(project.load(numbers(8), shard, {"batch": 4}).loader()) == [[1, 3, 5, 7]]


def test_a_dataset_stays_whole_and_says_so(project, second_of_two, caplog):
    assert values(project.load(numbers(8), {"batch": 4}).dataset().as_numpy_iterator()) == WHOLE
    assert "gives each all of 'train'" in caplog.text


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_STEP_NUM_TASKS": "2", "SLURM_NTASKS": "2", "SLURM_PROCID": "1"},
        {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1"},
        {"WORLD_SIZE": "2", "LOCAL_RANK": "1", "NODE_RANK": "0"},
    ],
)
def test_other_processes_count_only_once_they_form_a_group(project, monkeypatch, caplog, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    loader = project.load(numbers(8), {"batch": 4}).loader()
    assert values(loader) == WHOLE and f"{next(iter(variables))} is 2, but no process group" in caplog.text
    group = types.SimpleNamespace(is_initialized=lambda: True)
    jax = types.SimpleNamespace(distributed=group, process_index=lambda: 1, process_count=lambda: 2)
    monkeypatch.setitem(sys.modules, "jax", jax)
    assert values(loader) == SECOND_HALVES


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("counts_steps", [False, True])
@pytest.mark.parametrize("has_length", [True, False])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}, {}])
def test_lightning_resumes_from_every_checkpoint(project, has_length, when, counts_steps):
    """They are saved after each batch, after each epoch, or after each validation."""
    import lightning
    import torch

    project.write("steps.py", "def same(x):\n    return x\n")
    copy = {"map": {"function": "steps:same", "numpy": True, "inputs": "x", "outputs": {"y": "int64"}}}
    steps = [] if has_length else [copy, {"filter": "y >= 0"}]
    pipeline = project.load(numbers(12), "shuffle", *steps, {"batch": 4}, split=HOLD_OUT)

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

        def training_step(self, batch):
            self.seen.append(batch["x"].tolist())
            return self.weight * 2

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            if counts_steps:
                # As a schedule does. Lightning then starts the loader before it reads the checkpoint.
                assert self.trainer.estimated_stepping_batches == (9 if has_length else -1)
            return torch.optim.SGD(self.parameters())

    def fit(folder, checkpoint=None):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=saver, val_check_interval=1.0, **quiet)
        loaders = [pipeline.loader(split, framework="torch") for split in pipeline.splits]
        trainer.fit(model := Recorder(), *loaders, ckpt_path=checkpoint)
        return model.seen

    expected = [batch for epoch in range(3) for batch in values(pipeline.loader(epoch=epoch))]
    assert fit("first") == expected
    for step in range(1, 7) if "every_n_train_steps" in when else (3, 6):
        assert fit(f"from-{step}", f"first/step={step}.ckpt") == expected[step:], step
