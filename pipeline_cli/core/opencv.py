"""OpenCV, set up for the engine. It is slow to import, so import this module only where a kernel needs it."""

import cv2

__all__ = ["cv2"]

# The engine has a thread for each core already.
cv2.setNumThreads(1)
