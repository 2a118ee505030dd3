"""Clips of video.

A clip is a raster of four dimensions. `ImageStep` gives a subclass one frame at a time, with the same draws, so no step
knows of video. Where a seek cannot be checked against the count of frames, the video is decoded from its start.

Limits:

- Not built: a video's sound, clips by seconds, several clips of one video, tone-mapping of HDR, and deinterlacing.
  `mosaic` takes no clips, nor does `tile` in `train`.
- A remote video is fetched whole.
"""
