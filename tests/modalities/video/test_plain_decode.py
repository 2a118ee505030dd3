"""A `decode` with no format, after a source that lists only videos."""

from video_kit import FOLDER, decoded, video


def test_it_reads_a_clip_of_eight_frames(project):
    project.write("clips/a/1.mp4", content := video(8))
    (record,) = project.records(FOLDER, "decode")
    assert (record["video"] == decoded(content)).all()
