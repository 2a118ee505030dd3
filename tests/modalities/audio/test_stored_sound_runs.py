"""Runs on sound, as they were first saved, still open whole."""

from saved_run_kit import assert_keeps_its_defaults, assert_predicts_scores_and_resumes


def test_a_saved_run_predicts_scores_and_resumes(project):
    assert_predicts_scores_and_resumes(project, "audio")


def test_a_saved_run_still_averages_channels_that_cancel(project):
    assert_keeps_its_defaults(project, "stereo")
