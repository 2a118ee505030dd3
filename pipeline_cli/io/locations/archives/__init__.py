"""Zip and tar files as folders. Nothing is ever written under a member's name."""
