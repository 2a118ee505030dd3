"""Images, with their masks and boxes."""
