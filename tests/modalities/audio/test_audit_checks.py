"""`pipe audit` on sounds that a spec only lists."""

import numpy as np


def test_listed_sounds_are_decoded_with_no_decode(project):
    project.image("d/good.png")
    project.sound("d/good.wav", np.sin(np.arange(800)) / 2)
    project.write("d/good.txt", "text")
    project.spec({"type": "files", "path": "d"})
    assert "No problems." in project.pipe("audit").stdout
    project.write("d/bad.wav", "junk")
    [found] = project.json("audit", status=1)["problems"]
    assert [found[key] for key in ("code", "severity", "file", "row")] == [
        "unreadable-file",
        "error",
        "d/bad.wav",
        None,
    ]
