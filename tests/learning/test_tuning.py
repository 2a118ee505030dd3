import json
import shutil

import pytest
from harness import FIXTURES, HOLD_OUT, PENGUINS
from optuna.trial import TrialState

from pipeline_cli.compiler.spec.tuning import Tune
from pipeline_cli.learning.experiments import tuning
from pipeline_cli.learning.experiments.studies import Study
from pipeline_cli.learning.learners.keras.trained_model import ForwardPass

RATE = "train.optimizer.learning_rate"
TRAIN = {"target": "species", "model": "linear", "epochs": 3}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"tune": {"space": {"train.optimiser.rate": [1]}}}, "Did you mean 'optimizer'"),
        ({"tune": {"space": {"transforms.resize": [1]}}}, "cannot set 'transforms.resize'"),
        ({"tune": {"space": {"train.epochs": {"low": 0.5, "high": 2.5}}}}, "integer"),
        ({"tune": {"space": {"split.train": [0.5]}}}, "cannot be searched"),
        ({"tune": {"space": {RATE: {"low": 0, "high": 1, "log": True}}}}, "above 0"),
        ({"tune": {"space": {RATE: {"low": 0, "high": 1}}}}, "write 1.0"),
        ({"tune": {"space": {RATE: [1]}}, "split": None}, "chooses by validation"),
        ({}, "no `tune` section"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_any_work(project, changes, cause):
    project.spec(PENGUINS, **{"split": HOLD_OUT, "train": TRAIN} | changes)
    assert cause in project.refusal("tune", "--output", "out") and not (project.root / "out").exists()


def test_validate_knows_which_scores_a_search_can_go_by(project):
    for tune, cause in [
        ({"metric": "f1", "space": {RATE: [1]}}, "no score"),
        ({"space": {"train.loss": ["mse"]}}, "losses"),
    ]:
        assert cause in project.refusal("validate", project.spec(PENGUINS, split=HOLD_OUT, train=TRAIN, tune=tune))


def test_a_search_says_when_its_trials_were_scored_on_other_records(project):
    tune = {"trials": 2, "space": {"transforms.filter": ["year > 0", "year > 2007"]}}
    project.spec(PENGUINS, {"filter": "year > 0"}, split=HOLD_OUT, train=TRAIN | {"epochs": 1}, tune=tune)
    assert project.json("tune")["warnings"][0].endswith("do not compare: 1 | 2")


def test_a_key_may_need_a_choice_of_another(project):
    space = {"train.model.units": [[4]], "train.model": ["linear", "mlp"]}
    project.spec(PENGUINS, split=HOLD_OUT, train=TRAIN, tune={"space": space})
    assert project.codes() == []


def test_a_search_outlives_failures_and_a_stop_and_scores_test_once(project, monkeypatch):
    split = {"train": 0.6, "validation": 0.2, "test": 0.2}
    project.spec(PENGUINS, split=split, train=TRAIN, tune={"trials": 4, "space": {RATE: [-1, 0.1, 1e-8]}})
    epochs, scored, finish, score = [], [], tuning._Pruning.finished_epoch, ForwardPass.batches

    def finished_epoch(self, entry):
        epochs.append(entry["epoch"])
        if len(epochs) == 2:
            raise KeyboardInterrupt
        finish(self, entry)

    monkeypatch.setattr(tuning._Pruning, "finished_epoch", finished_epoch)
    monkeypatch.setattr(
        ForwardPass, "batches", lambda self, *it: scored.append(self.feed.plan.split) or score(self, *it)
    )
    project.pipe("tune", "--output", "out", status=130)
    assert "--resume" in project.refusal("tune", "--output", "out")
    assert "train.epochs" in project.refusal("tune", "--output", "out", "--resume", "--set", "train.epochs=4")
    result = project.json("tune", "--output", "out", "--resume")
    trials, best = result["trials"], result["best"]
    assert [(it["values"][RATE], it["state"]) for it in trials[:3]] == [
        (-1, "failed"),
        (0.1, "complete"),
        (1e-8, "complete"),
    ]
    assert result["warnings"] == []
    assert trials[3]["repeats"] and epochs == [1, 2, 3, 1, 2, 3] and scored.count("test") == 1
    assert best["values"] == {RATE: 0.1} and best["validation"]["loss"] == pytest.approx(
        trials[1]["validation"]["loss"]
    )

    plain = project.json("run", "--output", "plain", "--set", f"{RATE}=0.1", "--set", "runtime.store=false")
    assert plain["test"] == pytest.approx(best["test"])
    compared = project.json("compare", "plain", "out/best")
    assert [run["differs"] for run in compared["runs"]] == [{"runtime.store": False}, {"runtime.store": True}]
    assert compared["warnings"] == [] and compared["runs"][0]["interval"] == plain["interval"]
    assert {it["kind"] for it in project.json("diff", "plain", "pipe.yaml")["changes"]} == {"spec"}
    project.pipe("run", "--output", "less", "--set", "transforms=[filter: year > 2007]", "--set", "train.epochs=1")
    assert "different records" in project.pipe("compare", "plain", "less").stderr


def test_a_search_goes_on_under_settings_that_change_no_result(project):
    project.fixture("search1")
    saved = json.loads((project.root / "search/search.json").read_text())
    resume = ("tune", "spec.yaml", "--output", "search", "--resume")
    settings = ["tune.prune=false", "runtime.service_timeout=5", "runtime.cluster_timeout=5"]
    found = project.json(*resume, *(f"--set={setting}" for setting in settings))
    assert found["trials"] == saved["trials"] and found["best"]["values"] == saved["best"]["values"]
    assert "seed" in project.refusal(*resume, "--set", "seed=1")


def study(project, **tune):
    tune = Tune.model_validate({"space": {"train.epochs": {"low": 1, "high": 10**6}}, **tune})
    return Study(project.root, tune, seed=0, epochs=4, minimizes=True)


def test_few_whole_numbers_are_each_tried_once(project):
    search = study(project, trials=6, space={"train.epochs": {"low": 1, "high": 6}})
    for trial in search.each_trial():
        search.tell(trial, TrialState.COMPLETE, 1.0)
    assert [it.params["train.epochs"] for it in search.trials] == [1, 2, 3, 4, 5, 6]


def test_two_searchers_share_the_trials_and_take_over_a_dead_ones(project):
    first, second = study(project, trials=3), study(project, trials=3)
    dying, living = first.each_trial(), second.each_trial()
    lost, own = next(dying), next(living)
    assert lost.params != own.params
    second.tell(own, TrialState.COMPLETE, 1.0)
    dying.close()
    for trial in living:
        second.tell(trial, TrialState.COMPLETE, 0.0 if trial.params == lost.params else 2.0)
    assert len(first.trials) == 3 and first.best.params == lost.params


@pytest.mark.parametrize("prune", [True, False])
def test_a_trial_worse_than_the_others_is_pruned(project, prune):
    search, stopped = study(project, trials=5, prune=prune), []
    for trial, loss in zip(search.each_trial(), [1, 2, 3, 9, 0], strict=True):
        trial.report(loss, 1)
        stopped.append(trial.should_prune())
        search.tell(trial, TrialState.COMPLETE, loss)
    assert stopped == [False, False, False, prune, False]


def test_compare_opens_old_runs_and_names_a_folder_that_is_none(project):
    old = [FIXTURES / "v1/run", FIXTURES / "v2/run"]
    result = project.json("compare", *old)
    assert result["runs"][0]["differs"]["train.target"] == "species" and "may have been" in result["warnings"][0]
    assert "not a run folder" in project.refusal("compare", old[0], ".")
    shutil.copytree(old[0], "broken")
    project.write("broken/metrics.json", "[]")
    assert "not a whole run folder" in project.refusal("compare", "broken")
