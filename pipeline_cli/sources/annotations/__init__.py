"""Images with boxes, as labelling tools write them."""
