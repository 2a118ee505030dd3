"""Work on pixels, and telling images from other files. An image is [height, width] or [height, width, channels]."""
