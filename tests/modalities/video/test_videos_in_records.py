"""A record to predict may hold a video's bytes or its frames."""

import numpy as np
import pytest
from predictor_kit import assert_forms_agree, cells, near
from video_kit import clip, decoded, video

import pipeline_cli


def test_a_video_gives_the_same_answers_in_every_form(project):
    files = [project.write(f"clips/{'ab'[n // 2]}/{n}.mp4", video(8 + 3 * n)) for n in range(4)]
    train = {"target": "label", "features": ["video"], "epochs": 1, "model": "linear"}
    project.spec({"type": "video_folder", "path": "clips"}, clip(2, 3), {"resize": 4}, train=train)
    project.pipe("run", "--output", "run")
    run = pipeline_cli.load_run("run")
    assert_forms_agree(run, files, [{"path": it} for it in files], [{"path": it.read_bytes()} for it in files])
    frames = [{"path": np.array(decoded(it.read_bytes()))} for it in files]
    assert cells(run.predict(frames)) == near(run.predict(files))
    with pytest.raises(pipeline_cli.PipeError, match="records:1: 'path' cannot be read: a video is uint8"):
        run.predict({"path": frames[0]["path"][0]})
