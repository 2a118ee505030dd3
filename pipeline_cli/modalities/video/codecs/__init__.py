"""Reads clips out of video files, through PyAV."""
